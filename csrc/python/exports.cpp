#include "python/exports.h"

#include <array>
#include <cstdlib>

#include "python/dlpack.h"
#include "python/module.h"

namespace pk::python {
namespace {

constexpr long kNoOrdering = -1;
// DLPack and the CUDA array interface both forbid 0 for it.
constexpr long kLegacyStream = 1;

// Pinned memory has a type of its own, but torch and JAX take it only as the CPU's.
bool find_place(Buffer& buffer, DLDevice& place) {
  place = {kDLCPU, 0};
  const int gpu = buffer.space == PK_DEVICE ? backend_has_gpu() : 0;
  if (gpu <= 0) return gpu == 0;
  if (!buffer.look_up_device()) return false;
  place = {kDLCUDA, buffer.device};
  return true;
}

// Refuses what would end a consumer's process or its CUDA context. `cure` is a sentence.
bool check_layout(const Buffer& buffer, const DLDevice& place, PyObject* error, const char* cure) {
  if (buffer.size == 0) return true;
  auto common = reinterpret_cast<uintptr_t>(buffer.data);
  for (int i = 0; i < buffer.ndim; ++i) {
    if (buffer.shape[i] == 1) continue;
    if (buffer.strides[i] < 0) {
      return fail(error, "The buffer has a negative stride, on which torch aborts the process. %s",
                  cure);
    }
    common |= static_cast<uintptr_t>(buffer.strides[i]);
  }
  const int64_t alignment = buffer.element.alignment;
  return place.device_type == kDLCPU || common % alignment == 0 ||
         fail(error, "The buffer is not aligned to %zd bytes, so a kernel would fault on it. %s",
              alignment, cure);
}

// The library counts exports in the block. Foreign memory has none, so its owner is told.
bool note_export(Buffer& buffer) {
  PyObject* producer = buffer.producer();
  return !producer || PyObject_SetAttrString(producer, "exported", Py_True) == 0;
}

bool is_no_ordering(PyObject* stream) {
  int overflow = 0;
  return PyLong_Check(stream) && PyLong_AsLongAndOverflow(stream, &overflow) == kNoOrdering &&
         overflow == 0;
}

bool parse_version(PyObject* max_version, bool& versioned) {
  if (max_version == Py_None) return true;
  const Ref major(PySequence_GetItem(max_version, 0));
  versioned = major && PyNumber_AsSsize_t(major.get(), nullptr) >= 1;
  return !PyErr_Occurred() || raise_as_ours();
}

// Only a stride that reaches no element can still be negative.
PyObject* interface_strides(const Buffer& buffer) {
  if (buffer.is_c_contiguous()) Py_RETURN_NONE;
  int64_t strides[PK_MAX_DIMS];
  for (int i = 0; i < buffer.ndim; ++i) strides[i] = std::abs(buffer.strides[i]);
  return make_tuple(strides, buffer.ndim);
}

// `type` is what interface_type gave.
PyObject* describe_interface(const Buffer& buffer, PyObject* type) {
  static const auto kKeys =
      intern_all("version", "shape", "strides", "typestr", "descr", "data", "stream");
  const Ref address(PyLong_FromVoidPtr(buffer.size == 0 ? nullptr : buffer.data));
  const std::array<Ref, kKeys.size()> values{
      Ref(PyLong_FromLong(3)),
      Ref(make_tuple(buffer.shape, buffer.ndim)),
      Ref(interface_strides(buffer)),
      Ref(Py_NewRef(PyTuple_GetItem(type, 0))),
      Ref(PySequence_List(PyTuple_GetItem(type, 1))),
      Ref(address ? PyTuple_Pack(2, address.get(), buffer.readonly ? Py_True : Py_False) : nullptr),
      Ref(PyLong_FromLong(kLegacyStream))};
  Ref interface(PyDict_New());
  for (size_t i = 0; interface && i < values.size(); ++i) {
    if (!kKeys[i] || !values[i]) return PyErr_NoMemory();
    if (PyDict_SetItem(interface.get(), kKeys[i], values[i].get()) != 0) return nullptr;
  }
  return interface.release();
}

}  // namespace

PyObject* dlpack_device(Buffer* self, PyObject*) {
  DLDevice place{};
  if (!find_place(*self, place)) return nullptr;
  if (place.device_type != kDLCPU && !self->check_usable()) return nullptr;
  const int64_t pair[] = {place.device_type, place.device_id};
  return make_tuple(pair, 2);
}

PyObject* export_dlpack(Buffer* self, PyObject* const* arguments, Py_ssize_t given) {
  if (!check_argument_count(given, 3)) return nullptr;
  const bool ordered = !is_no_ordering(arguments[0]);
  Capsule capsule{.copied = arguments[2] == Py_True};
  StreamArgument stream;
  BufferUse use;
  if (!find_dlpack_type(self->dtype, capsule.type) || (ordered && !stream.parse(arguments[0])) ||
      !parse_version(arguments[1], capsule.versioned) || !use.begin(self) ||
      !find_place(*self, capsule.place) ||
      !check_layout(*self, capsule.place, imports.buffer_error,
                    "Export its copy(), or ask for `copy=True`.")) {
    return nullptr;
  }
  const bool on_host = capsule.place.device_type == kDLCPU;
  pk_stream consumer = on_host ? PK_STREAM_ANY : (ordered ? stream.handle() : PK_STREAM_UNKNOWN);
  // Even with no ordering, background copies are waited for. No stream shows those, so no
  // synchronization of the consumer's could find them.
  const bool followed = ordered && !on_host ? follow_with_owner(*self, consumer)
                                            : follow(*self, ordered ? consumer : PK_STREAM_UNKNOWN);
  Ref made(followed && self->check_usable() ? capsule.make(*self, consumer) : nullptr);
  return made && note_export(*self) ? made.release() : nullptr;
}

PyObject* claim_anywhere(Buffer* self, PyObject*) {
  Capsule capsule{.versioned = true};
  BufferUse use;
  const bool ready = find_dlpack_type(self->dtype, capsule.type) && use.begin(self) &&
                     find_place(*self, capsule.place) && note_export(*self);
  return ready ? capsule.make(*self, PK_STREAM_UNKNOWN) : nullptr;
}

// Consumers test for the attribute, and try their other protocols if it is missing.
PyObject* cuda_array_interface(Buffer* self) {
  DLDevice place{};
  if (!find_place(*self, place)) return nullptr;
  if (place.device_type == kDLCPU) {
    return PyErr_Format(PyExc_AttributeError,
                        "Only buffers in a GPU's memory have __cuda_array_interface__.");
  }
  const Ref type(PyObject_CallFunctionObjArgs(imports.interface_type, self->dtype, nullptr));
  BufferUse use;
  // The legacy stream outlives any buffer, and is the one that careless consumers use anyway.
  const bool ready = type && use.begin(self) &&
                     check_layout(*self, place, PyExc_AttributeError,
                                  "Its copy() has __cuda_array_interface__.") &&
                     follow_with_owner(*self, reinterpret_cast<pk_stream>(kLegacyStream)) &&
                     claim_for_life(self, PK_STREAM_UNKNOWN) && note_export(*self);
  return ready ? describe_interface(*self, type.get()) : nullptr;
}

}  // namespace pk::python

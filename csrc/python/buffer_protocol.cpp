// Export of host buffers through Python's buffer protocol.

#include <new>
#include <type_traits>

#include "python/module.h"

namespace pk::python {
namespace {

static_assert(std::is_same_v<Py_ssize_t, int64_t>, "views share the buffer's shape and strides");

struct Export {
  Claim claim{};
  Ref format;
};

bool requests(unsigned flags, unsigned feature) { return (flags & feature) == feature; }

// As PyBuffer_IsContiguous names it, or 0 if the consumer takes any strides.
char required_order(int flags) {
  if (!requests(flags, PyBUF_STRIDES) || requests(flags, PyBUF_C_CONTIGUOUS)) return 'C';
  if (requests(flags, PyBUF_F_CONTIGUOUS)) return 'F';
  return requests(flags, PyBUF_ANY_CONTIGUOUS) ? 'A' : 0;
}

bool describe(const Buffer& buffer, int flags, Py_buffer& view) {
  if (buffer.space == PK_DEVICE) {
    return fail(imports.buffer_error,
                "The host cannot read device memory in place; copy it with to_numpy().");
  }
  if (buffer.readonly && requests(flags, PyBUF_WRITABLE)) {
    return fail(imports.buffer_error, "The buffer is read-only.");
  }
  // Consumers take a null address to mean that there is no buffer at all.
  static char no_elements;
  view.buf = buffer.data ? buffer.data : &no_elements;
  view.len = buffer.bytes();
  view.itemsize = buffer.element.bytes;
  view.readonly = buffer.readonly;
  view.ndim = buffer.ndim;
  view.shape = buffer.ndim > 0 ? buffer.shape : nullptr;
  view.strides = buffer.ndim > 0 ? buffer.strides : nullptr;
  const char order = required_order(flags);
  if (order != 0 && !PyBuffer_IsContiguous(&view, order)) {
    return fail(imports.buffer_error, "The buffer is not contiguous in the order asked for.");
  }
  if (!requests(flags, PyBUF_STRIDES)) view.strides = nullptr;
  if (!requests(flags, PyBUF_ND)) {
    view.ndim = 1;
    view.shape = nullptr;
  }
  return true;
}

}  // namespace

bool claim_for_life(Buffer* self, pk_stream consumer) {
  BufferUse use;
  Claim& claim = self->lifelong_claim;
  return use.begin(self) && (claim.hold || claim.owner || claim.take(*self, consumer));
}

int get_buffer(Buffer* self, Py_buffer* view, int flags) {
  *view = {};
  BufferUse use;
  if (!use.begin(self) || !describe(*self, flags, *view)) return -1;
  std::unique_ptr<Export> state(new (std::nothrow) Export);
  if (!state) {
    PyErr_NoMemory();
    return -1;
  }
  if (requests(flags, PyBUF_FORMAT)) {
    state->format.reset(PyObject_CallFunctionObjArgs(imports.buffer_format, self->dtype, nullptr));
    if (!state->format) return -1;
    view->format = PyBytes_AsString(state->format.get());
  } else if (!claim_for_life(self, PK_STREAM_ANY)) {
    // torch.frombuffer and numpy.ndarray(buffer=) ask for plain bytes, release the view at once,
    // and go on using the address for as long as they hold the object.
    return -1;
  }
  if (!follow(*self, PK_STREAM_ANY)) {
    postpone_interrupt();
    return -1;
  }
  if (!state->claim.take(*self, PK_STREAM_ANY)) return -1;
  view->internal = state.release();
  view->obj = Py_NewRef(as_object(self));
  return 0;
}

void release_buffer(Buffer*, Py_buffer* view) {
  const std::unique_ptr<Export> state(static_cast<Export*>(view->internal));
  state->claim.release();
}

}  // namespace pk::python

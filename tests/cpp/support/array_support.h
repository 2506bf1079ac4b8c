// Strided arrays in any memory, each with a model of what its whole buffer should hold.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "copy/layout/element.h"
#include "support/support.h"

namespace pk::test {

using Extents = std::vector<int64_t>;

inline constexpr Element kBool{PK_BOOL, 1, false};
inline constexpr Element kUInt8{PK_UINT8, 1, false};
inline constexpr Element kInt16{PK_INT16, 2, false};
inline constexpr Element kInt32{PK_INT32, 4, false};
inline constexpr Element kInt64{PK_INT64, 8, false};
inline constexpr Element kFloat16{PK_FLOAT16, 2, false};
inline constexpr Element kFloat32{PK_FLOAT32, 4, false};
inline constexpr Element kFloat64{PK_FLOAT64, 8, false};
inline constexpr Element kComplex128{PK_COMPLEX128, 16, false};
constexpr Element record(size_t bytes) { return {PK_OPAQUE, bytes, false}; }
constexpr Element swapped(Element element) { return {element.dtype, element.bytes, true}; }

struct Form {
  Element element;
  Extents shape;
  Extents steps{};   // strides in elements; none for C order
  int64_t skew = 0;  // the lowest element lies this many bytes past an aligned address

  Extents strides() const;
};
inline Form transposed(Element element, int64_t rows, int64_t columns) {
  return {element, {rows, columns}, {1, rows}};
}
std::ostream& operator<<(std::ostream& out, const Form& form);

// Copies of an Array share its buffer, which starts out random and has guard bytes at both ends.
class Array {
 public:
  Array(Memory memory, const Form& form, int device = -1);

  // Other elements of this buffer. The form's skew counts from this array's lowest element.
  Array part(const Form& form) const;
  pk_view view() const;
  uint8_t* block() const { return storage_->buffer.data(); }

  // Sets the bytes from the lowest element on, in the buffer and in the model.
  void write(ByteSpan bytes) const;
  // Sets the whole buffer to new random bytes.
  void scramble() const;

  // These change only the model, as a copy, a gather or a scatter from the model of `src` would.
  void expect(const Array& src) const { expect_rows(src, {}); }
  void expect_rows(const Array& src, const Extents& rows, const Extents& own_rows = {}) const;
  void check(pk_stream stream = PK_STREAM_ANY) const;

 private:
  struct Storage {
    Storage(Memory memory, size_t bytes, int device)
        : buffer(memory, bytes, device), model(buffer.initial()) {}
    Buffer buffer;
    Bytes model;
  };

  void set_form(const Form& form, int64_t base);

  std::shared_ptr<Storage> storage_;
  Form form_;
  Extents strides_;
  int64_t lowest_ = 0;  // offsets in the buffer
  int64_t first_ = 0;
  int64_t end_ = 0;
};

// Row indices of an integer type.
Array indices(Memory memory, const Extents& rows, Element element = kInt64);
Extents random_rows(size_t count, int64_t limit);

pk_status copy(const Array& dst, const Array& src, pk_stream stream = PK_STREAM_ANY);
pk_status gather(const Array& dst, const Array& src, const Array& rows,
                 pk_stream stream = PK_STREAM_ANY);
void check_copy(const Array& dst, const Array& src, pk_stream stream = PK_STREAM_ANY);
void check_copy(Memory to, const Form& dst, Memory from, const Form& src);

class OwnTransfer {
 public:
  OwnTransfer() = default;
  ~OwnTransfer() { pk_transfer_destroy(handle_); }
  OwnTransfer(const OwnTransfer&) = delete;
  OwnTransfer& operator=(const OwnTransfer&) = delete;
  operator pk_transfer*() const { return handle_; }

  pk_transfer** out() { return &handle_; }
  pk_status wait() const { return handle_ ? pk_transfer_wait(handle_, PK_STREAM_ANY) : PK_SUCCESS; }

 private:
  pk_transfer* handle_ = nullptr;
};

pk_status copy_async(const Array& dst, const Array& src, pk_stream stream,
                     pk_transfer** out = nullptr);

// The pairs of a batch.
struct Pairs {
  void add(const Array& dst, const Array& src);
  // Adds dense arrays of `bytes`, `bytes` + 1 and so on up to `bytes` + 16, cut from two buffers.
  void add_pieces(Memory to, Memory from, int64_t count, int64_t bytes, int device = -1);

  pk_status copy(pk_stream stream = PK_STREAM_ANY) const;
  pk_status copy_async(pk_stream stream, pk_transfer** out = nullptr) const;
  void expect() const;
  void check(pk_stream stream = PK_STREAM_ANY) const;
  void check_copy(pk_stream stream = PK_STREAM_ANY) const;

  std::vector<Array> dsts, srcs;
};
std::vector<pk_view> views_of(const std::vector<Array>& arrays);

// On sim, `body` runs a second time, on a machine that cannot load kernels.
void with_and_without_kernels(const std::function<void()>& body);

// Only on sim: how much a counter rises during `body`.
uint64_t rise_of(pk_sim_counter counter, const std::function<void()>& body);

}  // namespace pk::test

// The state and lifetime of a pykernels.MemoryBuffer.
//
// A Buffer describes an array. The one that made or wrapped the memory is the *root*, and has the
// Memory; a view holds a reference to its root. After free(), every use of the root or its views
// raises at once, but two things keep the memory itself valid for longer:
//
// - A BufferUse, for a call that is under way and may have released the GIL. The Memory is released
//   when the last of these ends.
// - A Claim, for a consumer such as NumPy. It holds the block in the library, or references the
//   foreign owner, and so does not depend on the Buffer.
//
// The GIL guards every field, and there is no other lock. Any call into Python can let another
// thread free the buffer, so check_usable() must be asked again after one.
#pragma once

#include <utility>

#include "python/layout.h"
#include "python/stream.h"

namespace pk::python {

struct Buffer;
struct Workspace;

// What a buffer and its views share: one of our blocks, someone else's memory, or, for an empty
// allocation, neither.
struct Memory {
  void* block;
  pk_stream free_stream;
  PyObject* streams;  // a list of foreign stream objects that must live until the pk_free, or null
  PyObject* owner;    // keeps foreign memory alive
  PyObject* guard;    // if that is a tensor's, as in tensors.h; borrowed from the owner
  PyObject* tag;      // a str, or null
  Workspace* workspace;  // whose open scope has the block, or null
  size_t place_in_workspace;
  bool block_is_freed;  // that scope ended, and freed the block while it still had users
  bool copied_async;    // an asynchronous copy has touched it since the last wait for those
  int users;            // calls in progress, which put off a free()

  // Notes the stream that a new block was allocated on, and so the one on which it will be freed.
  bool live_on(const StreamArgument& stream);
  bool record_stream(void* address, const StreamArgument& stream);
  // Frees the block. It cannot fail, even if the driver does.
  void free_block() const;
  void release();
};

// Keeps exported memory valid, whatever becomes of its buffer.
struct Claim {
  pk_block* hold;
  PyObject* owner;

  // `consumer` is as in pk_export.
  bool take(Buffer& buffer, pk_stream consumer);

  // For any thread, with or without the GIL, even after the interpreter has shut down.
  void release();
};

// Arrays of more dimensions are rare, and cost one more allocation.
constexpr int kInlineDimensions = 4;
constexpr int kDeviceNotLookedUp = -1;

struct Buffer {
  PyObject base;
  Buffer* viewed;  // the buffer that has this view's Memory; null if it is no view
  Memory memory;
  Claim lifelong_claim;  // for consumers that never say when they are done
  void* locked_block;    // what unlock() acts on once the buffer is freed
  char* data;
  PyObject* dtype;
  ElementType element;
  int64_t size;
  int64_t* shape;
  int64_t* strides;
  int ndim;
  pk_space space;  // foreign host memory counts as PK_PAGEABLE
  int device;
  bool readonly;
  bool freed;
  bool outlived;  // it was freed by the end of its scope
  int64_t inline_dimensions[2 * kInlineDimensions];

  Buffer* root() { return viewed ? viewed : this; }
  bool is_freed() { return freed || root()->freed; }
  int64_t bytes() const { return size * element.bytes; }
  // An address by which the library finds the block, or null if there is none. A view gives its own
  // address, since the block's first bytes may be lent to a workspace, and belong to another block.
  void* address_in_block() {
    void* block = root()->memory.block;
    return block && size != 0 ? data : block;
  }
  // Another library's device array, whose pending work only its owner can follow.
  bool is_foreign_device() { return space == PK_DEVICE && root()->memory.owner; }
  // That owner, if it is a DeviceArray of _interop/arrays.py and so knows of any; else null.
  PyObject* producer();
  bool is_c_contiguous() const;
  // Sets `device`. That is not done at allocation, since few buffers are ever asked for it.
  bool look_up_device();
  bool check_usable();
  void free();
};

// The Python class that all buffers have.
extern PyTypeObject* buffer_class;

inline Buffer* as_buffer(PyObject* object) { return reinterpret_cast<Buffer*>(object); }

// A buffer with no memory yet.
Ref new_buffer(const Layout& layout, pk_space space, int device);
// A buffer over memory that `owner` keeps alive, on a device or, with -1, on the host.
Ref new_foreign_buffer(const Layout& layout, void* data, int device, PyObject* owner);

// Whether foreign host memory is pinned or pageable. This starts CUDA.
bool find_host_space(const void* address, pk_space& space);

// Marks a call that uses a buffer's memory and may drop the GIL. A free() on another thread makes
// later use raise at once, but the memory goes only when the last such call ends.
class BufferUse {
 public:
  BufferUse() = default;
  BufferUse(BufferUse&& other) noexcept : root_(std::exchange(other.root_, nullptr)) {}
  BufferUse& operator=(const BufferUse&) = delete;
  ~BufferUse();

  bool begin(Buffer* buffer);
  Memory& memory() const { return root_->memory; }

 private:
  Buffer* root_ = nullptr;
};

// Orders `stream` after the pending work of a buffer that is in use. PK_STREAM_ANY is the host.
bool follow(const Buffer& buffer, pk_stream stream);
// The same, and after the work that another library has pending on its own device array.
bool follow_with_owner(Buffer& buffer, pk_stream stream);

// Waits for those of our asynchronous copies that the user of a bare address has no stream to
// follow: background copies, and in host memory all of them.
bool wait_for_async_copies(Buffer& buffer);

}  // namespace pk::python

// What the tests of the public API share. On sim, every test also fails if it leaves a violation.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "pykernels.h"
#include "pykernels/flat.h"
#include "sim/sim.h"
#include "support/harness.h"

#define CHECK_OK(...) CHECK_STATUS(PK_SUCCESS, __VA_ARGS__)
#define CHECK_INVALID(...) CHECK_STATUS(PK_ERROR_INVALID_VALUE, __VA_ARGS__)
// A failure must also leave a new sentence in pk_last_error.
#define CHECK_STATUS(code, ...) \
  ::pk::test::check_status(code, [&] { return __VA_ARGS__; }, __FILE__, __LINE__, #__VA_ARGS__)
#define CHECK_BYTES(actual, expected) \
  ::pk::test::check_bytes(actual, expected, __FILE__, __LINE__, #actual)

namespace pk::test {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
// Sizes on either side of where copies begin to be staged and threaded.
constexpr size_t kSmall = 1000;
constexpr size_t kLarge = 3 * kMiB + 5;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

// Makes copies threaded however few cores the machine has.
inline const std::string kFourThreads = "PYKERNELS_THREADS=4";
inline const pk_stream kPerThread = reinterpret_cast<pk_stream>(2);

using Bytes = std::vector<uint8_t>;
using ByteSpan = std::span<const uint8_t>;

void check_status(pk_status expected, const std::function<pk_status()>& call, const char* file,
                  int line, const char* text);
void check_bytes(ByteSpan actual, ByteSpan expected, const char* file, int line, const char* text);
bool last_error_mentions(const std::string& word);

bool on_sim();
bool on_cpu();
void need_sim();
void need_gpu();  // real or simulated

// Different at every call.
void randomize(std::span<uint8_t> bytes);
Bytes random_bytes(size_t count);
// Sleeps until the condition holds; the watchdog catches one that never does.
void await(const std::function<bool()>& condition);

inline uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
pk_pool* pool_of(pk_space space, int device = -1);
uint8_t* allocate(pk_space space, size_t bytes, pk_stream stream = PK_STREAM_ANY, int device = -1);
void trim_pools();
Bytes read_bytes(const void* pointer, size_t count, pk_stream stream = PK_STREAM_ANY);
pk_pointer_info info_of(const void* pointer);

enum class Memory : uint8_t { heap, pageable, pinned, device };  // all but the heap are our blocks
inline constexpr std::array kEveryMemory = {Memory::heap, Memory::pageable, Memory::pinned,
                                            Memory::device};
inline constexpr std::array kEverySpace = {PK_PAGEABLE, PK_PINNED, PK_DEVICE};
const char* name_of(Memory memory);
// Calls body(to, from) for all sixteen pairs.
void for_each_direction(const std::function<void(Memory, Memory)>& body);

// Memory that starts with known random contents.
class Buffer {
 public:
  Buffer(Memory memory, size_t bytes, int device = -1);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  uint8_t* data() const { return data_; }
  const Bytes& initial() const { return initial_; }
  Bytes read(pk_stream stream = PK_STREAM_ANY) const;

 private:
  Bytes initial_;
  Bytes heap_;
  uint8_t* data_;
};

class OwnStream {
 public:
  explicit OwnStream(int device = -1) { CHECK_OK(pk_stream_create(device, &handle_)); }
  ~OwnStream() { pk_stream_destroy(handle_); }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  operator pk_stream() const { return handle_; }

 private:
  pk_stream handle_ = nullptr;
};

// A C-order view of bytes; `count` must outlive it.
pk_view byte_view(const void* data, const int64_t& count);
pk_status copy_views(void* dst, const void* src, size_t bytes, pk_stream stream,
                     pk_transfer** out = nullptr);
// Sets every byte through pk_copy, from a 0-d source.
pk_status fill_bytes(void* dst, uint8_t value, size_t bytes, pk_stream stream);

// ---- Only on sim ----

enum class Blocking : uint8_t { no, yes };

class ForeignStream {
 public:
  explicit ForeignStream(Blocking blocking = Blocking::no, int device = 0)
      : handle_(pk_sim_stream_create(device, blocking == Blocking::yes)) {}
  ~ForeignStream() { pk_sim_stream_destroy(handle_); }
  ForeignStream(const ForeignStream&) = delete;
  ForeignStream& operator=(const ForeignStream&) = delete;
  operator pk_stream() const { return handle_; }

 private:
  pk_stream handle_;
};

// While it lives, a call that waits for the stream hangs.
class Stall {
 public:
  explicit Stall(pk_stream stream) : ticket_(pk_sim_stall(stream)) { CHECK(ticket_ != 0); }
  ~Stall() { pk_sim_release(ticket_); }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;

 private:
  uint64_t ticket_;
};

// Calls `body` with each kind of stream that a caller can have.
void for_each_stream(const std::function<void(pk_stream)>& body);
// Queues a kernel that sets every byte to a new value, and returns what it will write.
Bytes queue_fill(void* dst, size_t bytes, pk_stream stream);
Bytes peek(const void* device_pointer, size_t bytes);

// Runs `body` while the stream captures, which must not spoil the capture.
void capture(pk_stream stream, const std::function<void()>& body);
// Launches the stream's graph, and waits for it.
void replay(pk_stream stream);

constexpr pk_status kDriverError = 719;

// Fails the first backend call of `call`, then the second, and so on until it gets through. Each
// try must give the driver's error or succeed; `verify` follows each, with the driver well again.
void fail_each_call(bool for_good, const std::function<pk_status()>& call,
                    const std::function<void(pk_status)>& verify);

}  // namespace pk::test

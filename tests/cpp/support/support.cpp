#include "support/support.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>

namespace pk::test {
namespace {

// Trimming comes before the queued work runs, so a block given back too early shows.
void settle_sim() {
  if (!on_sim()) return;
  pk_sim_fail_call(0, 0, 0);
  pk_sim_set_old_driver(0);
  pk_set_device(0);
  trim_pools();
  pk_sim_drain();
  std::string violations;
  while (const char* violation = pk_sim_take_violation())
    violations += std::string(" ") + violation;
  if (!violations.empty()) fail_check(__FILE__, __LINE__, "sim saw violations:" + violations);
}

const bool settles_sim = after_each(settle_sim);

pk_space space_of(Memory memory) {
  if (memory == Memory::device) return PK_DEVICE;
  return memory == Memory::pinned ? PK_PINNED : PK_PAGEABLE;
}

}  // namespace

void check_status(pk_status expected, const std::function<pk_status()>& call, const char* file,
                  int line, const char* text) {
  const bool is_failure = expected != PK_SUCCESS && expected != PK_ERROR_NOT_READY;
  if (is_failure) pk_transfer_query(nullptr);  // a message that the call must replace
  const std::string before = pk_last_error();
  const pk_status status = call();
  const std::string message = pk_last_error();
  if (status != expected || (is_failure && (message == before || !message.ends_with('.')))) {
    fail_check(file, line,
               std::string(text) + " gave " + show(status) + ", expected " + show(expected) +
                   (message == before ? ", and no message" : ": " + message));
  }
}

void check_bytes(ByteSpan actual, ByteSpan expected, const char* file, int line, const char* text) {
  check_equal(actual.size(), expected.size(), file, line, text);
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) return;
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  fail_check(file, line,
             std::string(text) + " has " + show(*got) + ", not " + show(*wanted) + ", at byte " +
                 show(got - actual.begin()) + " of " + show(actual.size()));
}

bool last_error_mentions(const std::string& word) {
  return std::string(pk_last_error()).find(word) != std::string::npos;
}

// This asks the environment, so that it starts no backend.
bool on_sim() {
  const char* name = std::getenv("PYKERNELS_BACKEND");
  return name != nullptr && std::string(name) == "sim";
}

bool on_cpu() {
  const char* name = nullptr;
  CHECK_OK(pk_backend(&name));
  return std::string(name) == "cpu";
}

void need_sim() {
  if (!on_sim()) SKIP("needs the sim backend");
}

void need_gpu() {
  if (on_cpu()) SKIP("needs a GPU, real or simulated");
}

void randomize(std::span<uint8_t> bytes) {
  // SplitMix64, with a stretch of the sequence for each call.
  static std::atomic<uint64_t> next = 0;
  const auto word_at = [start = next.fetch_add(bytes.size() + 1)](size_t at) {
    uint64_t word = (start + at) * 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    return word ^ (word >> 31);
  };
  size_t at = 0;
  for (; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = word_at(at);
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  for (; at < bytes.size(); ++at) bytes[at] = static_cast<uint8_t>(word_at(at));
}

Bytes random_bytes(size_t count) {
  Bytes bytes(count);
  randomize(bytes);
  return bytes;
}

void await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

pk_pool* pool_of(pk_space space, int device) {
  pk_pool* pool = nullptr;
  CHECK_OK(pk_default_pool(space, device, &pool));
  return pool;
}

uint8_t* allocate(pk_space space, size_t bytes, pk_stream stream, int device) {
  void* pointer = nullptr;
  CHECK_OK(pk_alloc(pool_of(space, device), bytes, stream, &pointer));
  return static_cast<uint8_t*>(pointer);
}

// It checks nothing, since it also runs where the devices are unusable.
void trim_pools() {
  int devices = 1;
  pk_device_count(&devices);
  for (int device = 0; device < devices; ++device) {
    for (const pk_space space : kEverySpace) {
      pk_pool* pool = nullptr;
      if (pk_default_pool(space, device, &pool) == PK_SUCCESS) pk_pool_trim(pool);
    }
  }
}

Bytes read_bytes(const void* pointer, size_t count, pk_stream stream) {
  Bytes bytes(count);
  CHECK_OK(pk_memcpy(bytes.data(), pointer, count, stream));
  return bytes;
}

pk_pointer_info info_of(const void* pointer) {
  pk_pointer_info info{};
  info.struct_size = sizeof info;
  CHECK_OK(pk_get_pointer_info(pointer, &info));
  return info;
}

const char* name_of(Memory memory) {
  constexpr std::array kNames = {"heap", "pageable", "pinned", "device"};
  return kNames[static_cast<size_t>(memory)];
}

void for_each_direction(const std::function<void(Memory, Memory)>& body) {
  for (const Memory to : kEveryMemory) {
    for (const Memory from : kEveryMemory) {
      const Note note(name_of(from), " to ", name_of(to));
      body(to, from);
    }
  }
}

Buffer::Buffer(Memory memory, size_t bytes, int device)
    : initial_(random_bytes(bytes)),
      heap_(memory == Memory::heap ? bytes : 0),
      data_(memory == Memory::heap ? heap_.data()
                                   : allocate(space_of(memory), bytes, PK_STREAM_ANY, device)) {
  if (memory == Memory::device) {
    CHECK_OK(pk_memcpy(data_, initial_.data(), bytes, PK_STREAM_ANY));
  } else {
    std::memcpy(data_, initial_.data(), bytes);
  }
}

// Tests launch kernels on a buffer without declaring their streams.
Buffer::~Buffer() {
  if (heap_.empty()) pk_free(data_, PK_STREAM_UNKNOWN);
}

Bytes Buffer::read(pk_stream stream) const {
  const size_t bytes = initial_.size();
  if (heap_.empty() && info_of(data_).space == PK_DEVICE) return read_bytes(data_, bytes, stream);
  return {data_, data_ + bytes};
}

pk_view byte_view(const void* data, const int64_t& count) {
  return {sizeof(pk_view), const_cast<void*>(data), &count, nullptr, 1, PK_UINT8, 0, 0};
}

pk_status copy_views(void* dst, const void* src, size_t bytes, pk_stream stream,
                     pk_transfer** out) {
  const auto count = static_cast<int64_t>(bytes);
  const pk_view to = byte_view(dst, count);
  const pk_view from = byte_view(src, count);
  return pk_copy(&to, &from, stream, out);
}

pk_status fill_bytes(void* dst, uint8_t value, size_t bytes, pk_stream stream) {
  const auto count = static_cast<int64_t>(bytes);
  const pk_view to = byte_view(dst, count);
  pk_view from = byte_view(&value, count);
  from.ndim = 0;
  return pk_copy(&to, &from, stream, nullptr);
}

void for_each_stream(const std::function<void(pk_stream)>& body) {
  const OwnStream ours;
  const ForeignStream foreign;
  const ForeignStream blocking(Blocking::yes);
  const ForeignStream registered;
  CHECK_OK(pk_stream_register(registered));
  const std::unique_ptr<void, pk_status (*)(pk_stream)> registration(registered,
                                                                     pk_stream_unregister);
  const std::array<std::pair<const char*, pk_stream>, 6> streams = {{{"legacy", nullptr},
                                                                     {"per-thread", kPerThread},
                                                                     {"our", ours},
                                                                     {"foreign", foreign},
                                                                     {"blocking", blocking},
                                                                     {"registered", registered}}};
  for (const auto& [name, stream] : streams) {
    const Note note(name, " stream");
    body(stream);
  }
}

void capture(pk_stream stream, const std::function<void()>& body) {
  CHECK_EQ(pk_sim_begin_capture(stream), 0);
  try {
    body();
  } catch (...) {
    pk_sim_end_capture(stream);
    throw;
  }
  CHECK_EQ(pk_sim_end_capture(stream), 0);
}

void replay(pk_stream stream) {
  CHECK_EQ(pk_sim_replay(stream), 0);
  CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
}

void fail_each_call(bool for_good, const std::function<pk_status()>& call,
                    const std::function<void(pk_status)>& verify) {
  for (uint64_t nth = 1;; ++nth) {
    const Note note("call ", nth, for_good ? " and all after it" : " alone");
    const uint64_t failures = pk_sim_count(PK_SIM_FAILURES);
    pk_sim_fail_call(nth, kDriverError, for_good);
    const pk_status status = call();
    pk_sim_fail_call(0, 0, 0);
    // A device that fails for good runs nothing more, so its work cannot be waited for.
    if (for_good) pk_sim_drain();
    CHECK(status == PK_SUCCESS || status == kDriverError);
    verify(status);
    if (pk_sim_count(PK_SIM_FAILURES) == failures) {
      CHECK_EQ(status, PK_SUCCESS);
      CHECK(nth > 1);
      return;
    }
  }
}

Bytes queue_fill(void* dst, size_t bytes, pk_stream stream) {
  // Never 0, nor anything like sim's garbage.
  constexpr unsigned kValues = 100;
  static std::atomic<unsigned> fills = 0;
  const auto value = static_cast<uint8_t>(1 + fills++ % kValues);
  CHECK_EQ(pk_sim_fill(dst, value, bytes, stream), 0);
  Bytes filled(bytes, value);
  return filled;
}

Bytes peek(const void* device_pointer, size_t bytes) {
  Bytes seen(bytes);
  CHECK_EQ(pk_sim_peek(seen.data(), device_pointer, bytes), 0);
  return seen;
}

}  // namespace pk::test

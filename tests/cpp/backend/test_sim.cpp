// The simulator is as hostile as it claims; the other tests rely on that.
#include <unistd.h>

#include "backend/backend.h"
#include "base/error.h"
#include "support/support.h"

namespace pk::test {
namespace {

class DeviceMemory {
 public:
  DeviceMemory() {
    need_sim();
    data_ = pk_sim_alloc_device(0, kSmall);
  }
  ~DeviceMemory() {
    pk_sim_drain();
    pk_sim_free(data_);
  }
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;

  void* data() const { return data_; }
  Bytes now() const { return peek(data_, kSmall); }

 private:
  void* data_ = nullptr;
};

void check_violation() {
  CHECK(pk_sim_take_violation() != nullptr);
  CHECK(pk_sim_take_violation() == nullptr);
}

TEST(device_memory_starts_as_garbage_and_the_host_cannot_read_it) {
  const DeviceMemory memory;
  CHECK(memory.now() != Bytes(kSmall));
  // The kernel reports the fault that a load would take.
  std::array<int, 2> ends{};
  CHECK_EQ(pipe(ends.data()), 0);
  CHECK_EQ(write(ends[1], memory.data(), 1), -1);
  for (const int end : ends) close(end);
}

TEST(a_wait_runs_only_the_work_it_depends_on) {
  const DeviceMemory memory;
  const ForeignStream blocking(Blocking::yes);
  const ForeignStream non_blocking;
  const Bytes late = queue_fill(memory.data(), kSmall, non_blocking);
  queue_fill(memory.data(), kSmall, blocking);
  const Bytes early = queue_fill(memory.data(), kSmall, nullptr);
  CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 3);
  queue_fill(memory.data(), 0, kPerThread);
  CHECK_EQ(pk_sim_stream_synchronize(kPerThread), 0);
  CHECK_BYTES(memory.now(), early);
  CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 1);
  CHECK_EQ(pk_sim_stream_synchronize(non_blocking), 0);
  CHECK_BYTES(memory.now(), late);
}

TEST(unordered_work_runs_newest_first) {
  const DeviceMemory memory;
  const Bytes older = queue_fill(memory.data(), kSmall, ForeignStream());
  queue_fill(memory.data(), kSmall, ForeignStream());
  CHECK_OK(pk_synchronize(0));
  CHECK_BYTES(memory.now(), older);
}

TEST(freeing_memory_under_queued_work_is_a_violation) {
  need_sim();
  for (void* memory : {pk_sim_alloc_device(0, kSmall), pk_sim_alloc_pinned(kSmall)}) {
    queue_fill(memory, kSmall, nullptr);
    pk_sim_free(memory);
    check_violation();
  }
}

TEST(a_dead_stream_handle_is_a_violation_until_it_is_reissued) {
  need_sim();
  pk_stream dead = ForeignStream();
  pk_sim_stream_synchronize(dead);
  check_violation();
  CHECK(ForeignStream() == dead);
}

TEST(illegal_calls_spoil_a_capture) {
  need_sim();
  const ForeignStream stream(Blocking::yes);
  const std::vector<std::function<int()>> calls = {
      [&] { return pk_sim_stream_synchronize(stream); },
      [] { return pk_sim_stream_synchronize(nullptr); }, [] { return pk_synchronize(0); }};
  for (const auto& call : calls) {
    CHECK_EQ(pk_sim_begin_capture(stream), 0);
    const int status = call();
    CHECK_EQ(pk_sim_end_capture(stream), 901);
    CHECK(status != 0);
  }
}

// Two pages, mapped side by side and open, in a reservation with room for a third.
struct Mapped {
  static constexpr size_t kBytes = 2 * kMiB;

  Mapped() {
    for (size_t i = 0; i < 2; ++i) pages.map(at(i), kBytes, handles[i]);
    pages.open(base, 2 * kBytes, 0);
  }
  uint8_t* at(size_t index) const { return static_cast<uint8_t*>(base) + index * kBytes; }

  Pages& pages = *backend().context(0).pages();
  void* base = pages.reserve(3 * kBytes);
  std::array<PageHandle, 2> handles = {pages.create(kBytes), pages.create(kBytes)};
};

TEST(a_page_shows_the_same_bytes_at_each_address_and_survives_a_reset) {
  need_sim();
  in_fresh_process({}, [] {
    const Mapped mapped;
    mapped.pages.map(mapped.at(2), Mapped::kBytes, mapped.handles[0]);
    mapped.pages.open(mapped.at(2), Mapped::kBytes, 0);
    const Bytes written = queue_fill(mapped.at(2) - kSmall, 2 * kSmall, nullptr);
    pk_sim_drain();
    CHECK_EQ(pk_sim_reset(0), 0);
    CHECK_BYTES(peek(mapped.at(0), kSmall), ByteSpan(written).first(kSmall));
    CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), 2 * Mapped::kBytes);
    CHECK_EQ(pk_sim_count(PK_SIM_MAPPINGS), 3);
  });
}

TEST(misusing_pages_is_a_violation) {
  need_sim();
  constexpr size_t kBytes = Mapped::kBytes;
  const std::vector<std::function<void(const Mapped&)>> misuses = {
      [](auto& m) { m.pages.map(m.at(1), kBytes, m.handles[0]); },
      [](auto& m) { m.pages.map(m.at(3), kBytes, m.handles[0]); },
      [](auto& m) { m.pages.unmap(m.at(0), kBytes / 2); },
      [](auto& m) { m.pages.unmap(m.at(1), 2 * kBytes); },
      [](auto& m) { m.pages.release(m.handles[0]); },
      [](auto& m) { m.pages.unreserve(m.base, 3 * kBytes); },
      [](auto& m) { pk_sim_fill(m.at(2) - 1, 0, 2, nullptr); },
      [](auto& m) { pk_sim_fill(m.base, 0, 1, ForeignStream(Blocking::no, 1)); },
      [](auto& m) { backend().context(1).copy_async(m.at(0), m.at(1), 1, nullptr); },
      [](auto& m) {
        m.pages.map(m.at(2), kBytes, m.handles[0]);
        pk_sim_fill(m.at(2), 0, 1, nullptr);
      },
      [](auto& m) {
        queue_fill(m.at(1), 1, nullptr);
        m.pages.unmap(m.base, 2 * kBytes);
      }};
  in_fresh_process({}, [&] {
    for (const auto& misuse : misuses) {
      const Note note("misuse ", &misuse - misuses.data());
      try {
        misuse(Mapped());
      } catch (const Error& error) {
        CHECK_EQ(error.code(), PK_ERROR_UNKNOWN);
      }
      check_violation();
    }
  });
}

}  // namespace
}  // namespace pk::test

// pk_read and pk_write.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <deque>
#include <fstream>
#include <optional>

#include "base/file.h"
#include "file/descriptors.h"
#include "file/file_system.h"
#include "support/array_support.h"
#include "support/convert_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

// One in memory is on tmpfs, which is written through a mapping.
File new_file(bool in_memory, const Bytes& contents = {}) {
  File file(in_memory ? memfd_create("test", MFD_ALLOW_SEALING)
                      : open("/tmp", O_TMPFILE | O_RDWR, 0600));
  CHECK_EQ(write(file.get(), contents.data(), contents.size()), contents.size());
  return file;
}

Bytes contents_of(const File& file) {
  Bytes bytes(lseek(file.get(), 0, SEEK_END));
  CHECK_EQ(pread(file.get(), bytes.data(), bytes.size(), 0), bytes.size());
  return bytes;
}

void check_fails(int cause, pk_status status) {
  const int found = errno;
  CHECK_EQ(status, PK_ERROR_FILE);
  CHECK_EQ(found, cause);
}

TEST(any_memory_goes_to_a_file_and_back) {
  in_fresh_process({kFourThreads}, [] {
    for (const Memory memory : kEveryMemory) {
      for (const size_t bytes : {size_t{1}, kSmall, kLarge, 21 * kMiB + 3}) {
        const Note note(name_of(memory), ", ", bytes);
        const Bytes before = random_bytes(4099);
        const File file = new_file(bytes % 2 == 1 && memory != Memory::pinned, before);
        const Buffer source(memory, bytes);
        const Buffer target(memory, bytes + 2);
        CHECK_OK(pk_write(file.get(), before.size(), source.data(), bytes, nullptr));
        CHECK_EQ(lseek(file.get(), 0, SEEK_CUR), before.size());
        Bytes expected = before;
        expected.insert(expected.end(), source.initial().begin(), source.initial().end());
        CHECK_BYTES(contents_of(file), expected);
        CHECK_OK(pk_read(target.data() + 1, file.get(), before.size(), bytes, nullptr));
        expected = target.initial();
        std::ranges::copy(source.initial(), expected.begin() + 1);
        CHECK_BYTES(target.read(), expected);
      }
    }
  });
}

TEST(a_batch_mixes_memories_sizes_and_orders) {
  constexpr size_t kRoom = 6 * kMiB;
  const Bytes contents = random_bytes(2 * kRoom);
  const File file = new_file(false, contents);
  const File copy = new_file(true);
  const std::array<Buffer, 2> buffers{{{Memory::device, kRoom}, {Memory::heap, kRoom}}};
  std::array<Bytes, 2> expected{buffers[0].initial(), buffers[1].initial()};
  Bytes written;
  std::vector<pk_file_range> ranges;
  for (size_t which = 0; which < 2; ++which) {
    for (size_t i = 0, at = 0; i < 900; at += ranges.back().bytes + i++ % 3 * 5) {
      const size_t bytes = i == 500 ? kLarge : i * 7 % 4000;
      const size_t offset = (1 - which) * kRoom + at;
      ranges.push_back({buffers[which].data() + at, offset, bytes});
      std::memcpy(expected[which].data() + at, contents.data() + offset, bytes);
      written.resize(std::max(written.size(), offset + bytes));
      std::memcpy(written.data() + offset, contents.data() + offset, bytes);
    }
  }
  std::swap_ranges(ranges.begin() + 100, ranges.begin() + 200, ranges.begin() + 1000);
  CHECK_OK(pk_read_many(file.get(), ranges.data(), ranges.size(), nullptr));
  for (size_t which = 0; which < 2; ++which) CHECK_BYTES(buffers[which].read(), expected[which]);
  CHECK_OK(pk_write_many(copy.get(), ranges.data(), ranges.size(), nullptr));
  CHECK_BYTES(contents_of(copy), written);
}

// The kernel counts them, where it keeps such accounts.
std::optional<size_t> write_calls() {
  std::ifstream accounts("/proc/thread-self/io");
  size_t count = 0;
  for (std::string name; accounts >> name >> count;) {
    if (name == "syscw:") return count;
  }
  return std::nullopt;
}

TEST(short_ranges_that_touch_share_a_write_and_a_gap_keeps_its_bytes) {
  for (const Memory memory : {Memory::heap, Memory::device}) {
    Bytes expected = random_bytes(1000);
    const File file = new_file(false, expected);
    const Buffer source(memory, 1000);
    std::vector<pk_file_range> ranges;
    for (size_t i = 0; i < 40; ++i) {
      ranges.push_back({source.data() + 20 * i, 7 * i + i / 20, 7});
      std::memcpy(&expected[ranges.back().offset], &source.initial()[20 * i], 7);
    }
    CHECK_OK(pk_write(new_file(false).get(), 0, source.data(), 1, nullptr));  // starts the staging
    const std::optional<size_t> before = write_calls();
    CHECK_OK(pk_write_many(file.get(), ranges.data(), ranges.size(), nullptr));
    if (before) CHECK_EQ(write_calls().value_or(0) - *before, 2);
    CHECK_BYTES(contents_of(file), expected);
  }
}

constexpr std::array<Element, 4> kFloats{kFloat16, {PK_BFLOAT16, 2, false}, kFloat32, kFloat64};

Bytes cast_all(const Bytes& values, Element to, Element from) {
  Bytes result(values.size() / from.bytes * to.bytes);
  for (size_t i = 0; i < values.size() / from.bytes; ++i) {
    cast_one(reinterpret_cast<std::byte*>(&result[i * to.bytes]), to,
             reinterpret_cast<const std::byte*>(&values[i * from.bytes]), from);
  }
  return result;
}

TEST(floats_are_cast_as_they_are_read_in_ranges_of_any_length) {
  in_fresh_process({kFourThreads}, [] {
    const Bytes contents = random_bytes(3 * kMiB);
    const File file = new_file(false, contents);
    for (const Element from : kFloats) {
      for (const Element to : kFloats) {
        for (const Memory memory : {Memory::heap, Memory::device}) {
          const Note note(name_of(memory), ", dtype ", from.dtype, " to ", to.dtype);
          const Buffer target(memory, 3 * kMiB / from.bytes * to.bytes);
          Bytes expected = target.initial();
          std::vector<pk_file_range> ranges;
          for (size_t i = 0, offset = 1, at = 0; i < 400; ++i) {
            const size_t bytes = (i == 300 ? 2 * kMiB / from.bytes + 1 : i % 50) * from.bytes;
            ranges.push_back({target.data() + at, offset, bytes});
            const Bytes cast = cast_all({&contents[offset], &contents[offset + bytes]}, to, from);
            std::ranges::copy(cast, &expected[at]);
            offset += bytes + (i % 90 == 0 ? 2000 : i % 3);
            at += cast.size() + i % 2 * to.bytes;
          }
          CHECK_OK(pk_read_cast(file.get(), ranges.data(), ranges.size(), to.dtype, from.dtype,
                                nullptr, nullptr));
          CHECK_BYTES(target.read(), expected);
        }
      }
    }
  });
}

TEST(a_cast_reports_a_finite_value_that_overflows_but_no_infinity_or_nan) {
  constexpr size_t kCount = 9001;
  const auto overflows = [](Element to, Element from, double value, size_t place) {
    std::vector<double> values(kCount, -1.5);
    values[1] = NAN;
    values[2] = -INFINITY;
    values[place] = value;
    const auto* first = reinterpret_cast<const uint8_t*>(values.data());
    const File file = new_file(true, cast_all({first, first + 8 * kCount}, from, kFloat64));
    const Buffer target(Memory::device, kCount * to.bytes);
    std::array<int, 2> answers{-1, -1};
    for (const size_t kept : {0, 1}) {
      const pk_file_range range{kept != 0 ? target.data() : nullptr, 0, kCount * from.bytes};
      CHECK_OK(pk_read_cast(file.get(), &range, 1, to.dtype, from.dtype, nullptr, &answers[kept]));
    }
    CHECK_EQ(answers[0], answers[1]);
    return answers[0] == 1;
  };
  for (const size_t place : {size_t{0}, size_t{8195}, kCount - 1}) {
    CHECK(!overflows(kFloat16, kFloat32, 65519, place) &&
          overflows(kFloat16, kFloat32, -65520, place));
    CHECK(!overflows(kFloat16, kFloats[1], 65280, place) &&
          overflows(kFloat16, kFloats[1], 65536, place));
    CHECK(!overflows(kFloats[1], kFloat32, 3.39e38, place) &&
          overflows(kFloats[1], kFloat32, 3.4e38, place));
    CHECK(!overflows(kFloat32, kFloat64, 3.4e38, place) &&
          overflows(kFloat32, kFloat64, 1e39, place));
  }
}

// A size limit refuses the last range. If the writes came in order, all before it are in the file.
TEST(host_and_device_ranges_are_written_in_the_order_given) {
  in_fresh_process({kFourThreads}, [] {
    const rlimit limit{3 * kSmall, RLIM_INFINITY};
    setrlimit(RLIMIT_FSIZE, &limit);
    const Buffer host(Memory::heap, kSmall);
    const Buffer device(Memory::device, kSmall);
    const File file = new_file(false);
    std::vector<pk_file_range> ranges;
    Bytes expected;
    for (const Buffer* buffer : {&device, &host, &device, &host}) {
      ranges.push_back({buffer->data(), expected.size(), kSmall});
      expected.insert(expected.end(), buffer->initial().begin(), buffer->initial().end());
    }
    check_fails(EFBIG, pk_write_many(file.get(), ranges.data(), ranges.size(), nullptr));
    expected.resize(3 * kSmall);
    CHECK_BYTES(contents_of(file), expected);
  });
}

TEST(both_follow_the_stream_and_the_blocks_pending_work) {
  need_sim();
  const OwnStream home;
  const ForeignStream other;
  uint8_t* block = allocate(PK_DEVICE, kLarge, home);
  for (const pk_stream writer : {pk_stream{home}, pk_stream{other}}) {
    const File file = new_file(false);
    const Bytes filled = queue_fill(block, kLarge, writer);
    CHECK_OK(pk_write(file.get(), 0, block, kLarge, other));
    CHECK_BYTES(contents_of(file), filled);
    queue_fill(block, kLarge, writer);
    CHECK_OK(pk_read(block, file.get(), 0, kLarge, other));
    pk_sim_drain();
    CHECK_BYTES(peek(block, kLarge), filled);
  }
  CHECK_OK(pk_free(block, home));
}

TEST(both_follow_background_copies_and_refuse_a_capture) {
  need_sim();
  const OwnStream stream;
  const Buffer source(Memory::device, kLarge);
  const Buffer target(Memory::heap, kLarge);
  const File file = new_file(false);
  const auto count = static_cast<int64_t>(kLarge);
  const pk_view to = byte_view(target.data(), count);
  const pk_view from = byte_view(source.data(), count);
  CHECK_OK(pk_copy_async(&to, &from, stream, nullptr));
  CHECK_OK(pk_write(file.get(), 0, target.data(), kLarge, nullptr));
  CHECK_BYTES(contents_of(file), source.initial());
  capture(stream, [&] {
    CHECK_STATUS(PK_ERROR_CAPTURING, pk_read(source.data(), file.get(), 0, kSmall, stream));
  });
}

TEST(bad_arguments_change_nothing) {
  const Bytes contents = random_bytes(kSmall);
  const File file = new_file(false, contents);
  const Buffer block(Memory::device, kSmall);
  uint8_t* data = block.data();
  CHECK_OK(pk_read(nullptr, -1, 0, 0, nullptr));
  CHECK_INVALID(pk_read(nullptr, file.get(), 0, 1, nullptr));
  CHECK_INVALID(pk_read_many(file.get(), nullptr, 1, nullptr));
  CHECK_INVALID(pk_write(file.get(), 0, data + 1, kSmall, nullptr));
  CHECK_INVALID(pk_write(file.get(), UINT64_MAX, data, 1, nullptr));
  const pk_file_range in_memory[] = {{data, 0, 10}, {data + 9, 20, 10}};
  CHECK_INVALID(pk_read_many(file.get(), in_memory, 2, nullptr));
  const pk_file_range in_file[] = {{data, 0, 10}, {data + 20, 9, 10}};
  CHECK_INVALID(pk_write_many(file.get(), in_file, 2, nullptr));
  const pk_file_range past_the_block[] = {{data, 0, kSmall}, {data + kSmall, kSmall, 1}};
  CHECK_INVALID(pk_write_many(file.get(), past_the_block, 2, nullptr));
  const auto cast = [&](uint64_t offset, size_t bytes, int32_t to, int32_t from) {
    const pk_file_range range{data, offset, bytes};
    return pk_read_cast(file.get(), &range, 1, to, from, nullptr, nullptr);
  };
  CHECK_INVALID(cast(0, 8, PK_INT32, PK_FLOAT32));
  CHECK_INVALID(cast(0, 8, PK_FLOAT32, -1));
  CHECK_INVALID(cast(0, 6, PK_FLOAT16, PK_FLOAT32));
  CHECK_INVALID(cast(0, kSmall / 2 * 2, PK_FLOAT32, PK_FLOAT16));
  check_fails(ENODATA, cast(kSmall - 4, 8, PK_FLOAT16, PK_FLOAT32));
  check_fails(ENODATA, pk_read(data, file.get(), 1, kSmall, nullptr));
  check_fails(EBADF, pk_read(data, -1, 0, 1, nullptr));
  check_fails(EISDIR, pk_read(data, File(open("/", O_RDONLY)).get(), 0, 1, nullptr));
  fcntl(file.get(), F_SETFL, O_APPEND);
  CHECK_INVALID(pk_write(file.get(), 0, data, 1, nullptr));
  CHECK_BYTES(block.read(), block.initial());
  CHECK_BYTES(contents_of(file), contents);
}

TEST(a_full_disk_or_a_size_limit_is_an_error_and_no_signal) {
  in_fresh_process({kFourThreads}, [] {
    for (const Memory memory : {Memory::heap, Memory::device}) {
      const Buffer source(memory, 4 * kLarge);
      const File full(open("/dev/full", O_WRONLY));
      check_fails(ENOSPC, pk_write(full.get(), 0, source.data(), 4 * kLarge, nullptr));
      rlimit limit{kLarge, RLIM_INFINITY};
      setrlimit(RLIMIT_FSIZE, &limit);
      for (const bool in_memory : {false, true}) {
        check_fails(EFBIG,
                    pk_write(new_file(in_memory).get(), 0, source.data(), 4 * kLarge, nullptr));
      }
    }
  });
}

TEST(a_file_that_shrinks_meanwhile_gives_an_error_or_the_right_bytes) {
  in_fresh_process({kFourThreads}, [] {
    constexpr size_t kBytes = 16 * kMiB;
    const Bytes contents = random_bytes(kBytes);
    for (int round = 0; round < 12; ++round) {
      const Buffer buffer(round % 2 == 0 ? Memory::heap : Memory::device, kBytes);
      const File file = new_file(true, contents);
      run_threads(2, [&](int thread) {
        if (thread == 1) {
          usleep(300 * round);
          CHECK_EQ(ftruncate(file.get(), kMiB), 0);
        } else if (round % 4 >= 2) {
          CHECK_OK(pk_write(file.get(), 0, buffer.data(), kBytes, nullptr));
        } else if (const pk_status status =
                       pk_read(buffer.data(), file.get(), 0, kBytes, nullptr)) {
          check_fails(ENODATA, status);
        } else {
          CHECK_BYTES(buffer.read(), contents);
        }
      });
    }
  });
}

TEST(network_file_systems_get_large_calls_and_fuse_gets_its_writes_in_order) {
  constexpr uint32_t kExt4 = 0xEF53, kNfs = 0x6969, kFuse = 0x65735546;
  for (const bool writes : {false, true}) {
    CHECK_EQ(choose_access(kNfs, writes).piece_bytes, kSlotBytes);
    const FileAccess fuse = choose_access(kFuse, writes);
    CHECK(fuse.one_thread == writes && fuse.reopened == !writes && !fuse.mapped);
    CHECK(!choose_access(kExt4, writes).one_thread && !choose_access(kExt4, writes).mapped);
  }
}

TEST(readers_at_one_time_get_open_files_of_their_own_even_of_a_deleted_file) {
  const File file = new_file(false, Bytes(100));
  Descriptors all(file.get());
  std::deque<Descriptors::Lease> leases;
  for (size_t i = 0; i < Descriptors::kMost; ++i) {
    const int descriptor = leases.emplace_back(all).get();
    CHECK_EQ(lseek(descriptor, 0, SEEK_CUR), i == 0 ? 100 : 0);
    CHECK_EQ(lseek(descriptor, 0, SEEK_END), 100);
  }
  CHECK_EQ(Descriptors::Lease(all).get(), file.get());
  const int last = leases.back().get();
  leases.pop_back();
  CHECK_EQ(Descriptors::Lease(all).get(), last);
}

SWEEP(files_are_read_and_written) {
  for (const Memory memory : {Memory::heap, Memory::device}) {
    sweep([&] {
      const File file = new_file(true);
      const Buffer source(memory, kLarge);
      const Buffer target(memory, kLarge);
      const pk_file_range from{source.data(), 0, kSmall};
      const pk_file_range to{target.data(), 0, kSmall};
      TRY(pk_write_many, file.get(), &from, 1, nullptr);
      TRY(pk_write, file.get(), kSmall, source.data() + kSmall, kLarge - kSmall, nullptr);
      const pk_file_range floats{target.data() + kSmall, 0, 4096};
      TRY(pk_read_cast, file.get(), &floats, 1, PK_FLOAT16, PK_FLOAT32, nullptr, nullptr);
      TRY(pk_read_many, file.get(), &to, 1, nullptr);
      TRY(pk_read, target.data() + kSmall, file.get(), kSmall, kLarge - kSmall, nullptr);
      CHECK_BYTES(target.read(), source.initial());
    });
  }
}

}  // namespace
}  // namespace pk::test

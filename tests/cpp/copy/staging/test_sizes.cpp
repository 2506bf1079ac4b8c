// Odd sizes and unaligned ends around every boundary in the copy engine, and one huge copy.
#include <algorithm>
#include <fstream>
#include <memory>

#include "support/support.h"

namespace pk::test {
namespace {

// The engine's pieces and chunks are multiples of the first, and its thresholds are powers of two
// up to the second. Sanitizers make the largest too slow.
constexpr size_t kFirstBoundary = 32 * kKiB;
constexpr size_t kLastBoundary = kSanitized ? 8 * kMiB : 64 * kMiB;
constexpr size_t kGuard = 8 * kKiB;
// Ends shift by less than this; the steps are odd, so no alignment repeats.
constexpr size_t kShifts = 4 * kKiB;
constexpr size_t kDstStep = 1237;
constexpr size_t kSrcStep = 2711;
constexpr size_t kRoom = 3 * kLastBoundary + 1 + kShifts + 2 * kGuard;

std::vector<size_t> boundary_sizes() {
  std::vector<size_t> sizes = {1, 2, 3, 63, 64, 65, 4095, 4096, 4097};
  for (size_t power = kFirstBoundary; power <= kLastBoundary; power *= 2) {
    for (const size_t size : {power, 3 * power})
      sizes.insert(sizes.end(), {size - 1, size, size + 1});
  }
  return sizes;
}

using Block = std::unique_ptr<uint8_t, void (*)(uint8_t*)>;

Block make_block(pk_space space, size_t bytes) {
  return {allocate(space, bytes), [](uint8_t* block) { _FreeRaw(address(block), 0, 0, 0); }};
}

// Device memory is set up and read back through pinned memory, which is not staged, so that an
// upload's mistake cannot cancel a download's.
void sweep(pk_space to, pk_space from) {
  const Block dst = make_block(to, kRoom);
  const Block src = make_block(from, kRoom);
  const Block mirror = make_block(to == from ? PK_PAGEABLE : PK_PINNED, to == from ? 1 : kRoom);
  uint8_t* src_bytes = from == PK_DEVICE ? mirror.get() : src.get();
  uint8_t* dst_bytes = to == PK_DEVICE ? mirror.get() : dst.get();
  randomize({src_bytes, kRoom});
  if (from == PK_DEVICE) CHECK_OK(pk_memcpy(src.get(), src_bytes, kRoom, nullptr));

  size_t round = 0;
  for (const size_t bytes : boundary_sizes()) {
    // A new source offset each time also makes the earlier copies' bytes wrong for this one.
    const size_t at = bytes % kFirstBoundary == 0 ? 0 : round * kDstStep % kShifts;
    const size_t src_at = round++ * kSrcStep % kShifts;
    const Note note(bytes, " bytes from offset ", src_at, " to offset ", at);
    const Bytes guard = random_bytes(kGuard);
    for (const size_t guard_at : {at, at + kGuard + bytes}) {
      CHECK_OK(pk_memcpy(dst.get() + guard_at, guard.data(), kGuard, nullptr));
    }
    CHECK_OK(_AutoCopyRaw(address(dst.get() + at + kGuard), address(src.get() + src_at),
                          static_cast<uint32_t>(bytes), 0, MathDomain_UnsignedChar));
    if (to == PK_DEVICE)
      CHECK_OK(pk_memcpy(dst_bytes + at, dst.get() + at, bytes + 2 * kGuard, nullptr));
    CHECK_BYTES(ByteSpan(dst_bytes + at, kGuard), guard);
    CHECK_BYTES(ByteSpan(dst_bytes + at + kGuard, bytes), ByteSpan(src_bytes + src_at, bytes));
    CHECK_BYTES(ByteSpan(dst_bytes + at + kGuard + bytes, kGuard), guard);
  }
}

TEST(uploads_are_exact_around_every_boundary) { sweep(PK_DEVICE, PK_PAGEABLE); }
TEST(downloads_are_exact_around_every_boundary) { sweep(PK_PAGEABLE, PK_DEVICE); }
TEST(host_copies_are_exact_around_every_boundary) { sweep(PK_PAGEABLE, PK_PAGEABLE); }

// What the machine has to spare, or the container if that is less.
size_t available_bytes() {
  size_t kib = 0;
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word && word != "MemAvailable:";) {
  }
  meminfo >> kib;
  size_t limit = 0;
  const bool limited = static_cast<bool>(std::ifstream("/sys/fs/cgroup/memory.max") >> limit);
  return limited ? std::min(limit, kib * kKiB) : kib * kKiB;
}

TEST(a_flat_copy_of_doubles_goes_past_4_gib_and_back) {
  constexpr uint32_t kDoubles = (1U << 29) + (1U << 20) + 1;
  constexpr size_t kBytes = kDoubles * sizeof(double);
  if (kSanitized) SKIP("too large under a sanitizer");
  pk_device_info device{};
  device.struct_size = sizeof device;
  CHECK_OK(pk_get_device_info(-1, &device));
  if (available_bytes() < 3 * kBytes || device.free_bytes < kBytes + kBytes / 8)
    SKIP("memory is short");

  // One host array serves both ways, and every word of it is different.
  const Block block = make_block(PK_PAGEABLE, kBytes + sizeof(double));
  auto* words = reinterpret_cast<uint64_t*>(block.get());
  for (size_t i = 0; i <= kDoubles; ++i) words[i] = ~i;
  MemoryBuffer host = {address(words), MemorySpace_Host, MathDomain_Double, kDoubles};
  MemoryBuffer on_device = {0, MemorySpace_Device, MathDomain_Double, kDoubles};
  CHECK_OK(_Alloc(&on_device));
  CHECK_OK(_AutoCopy(&on_device, &host));
  const Bytes last =
      read_bytes(reinterpret_cast<uint8_t*>(on_device.pointer) + kBytes - kSmall, kSmall);
  CHECK_BYTES(last, ByteSpan(block.get() + kBytes - kSmall, kSmall));
  // Coming back one word higher, no word can be right by having been left alone.
  host.pointer += sizeof(double);
  CHECK_OK(_AutoCopy(&host, &on_device));
  CHECK_OK(_Free(&on_device));
  size_t wrong = words[0] != ~size_t{0};
  for (size_t i = 0; i < kDoubles; ++i) wrong += words[i + 1] != ~i;
  CHECK_EQ(wrong, 0);
}

}  // namespace
}  // namespace pk::test

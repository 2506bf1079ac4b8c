#include "copy/host/host_copy.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

#include "base/bytes.h"
#include "base/workers.h"
#include "copy/host/prefault.h"

namespace pk {
namespace {

constexpr size_t kSmallPiece = 128 * KiB;

#if defined(__x86_64__)

// Reading four pages at once keeps four hardware prefetchers busy: 10% faster than one on a Xeon.
// On an EPYC it is four times as slow, if both ends have about the same offset in their pages.
constexpr size_t kPage = 4 * KiB;
constexpr size_t kPagesAtOnce = 4;

[[gnu::target("avx")]] inline void stream_line(std::byte* dst, const std::byte* src) {
  const auto* from = reinterpret_cast<const __m256i*>(src);
  auto* to = reinterpret_cast<__m256i*>(dst);
  _mm256_stream_si256(to, _mm256_loadu_si256(from));
  _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
}

[[gnu::target("avx")]] void stream_bytes(std::byte* dst, const std::byte* src, size_t bytes) {
  size_t done = std::min(bytes, round_up(address_of(dst), kCacheLine) - address_of(dst));
  std::memcpy(dst, src, done);
  const bool interleaves = __builtin_cpu_is("intel") != 0;
  for (; interleaves && bytes - done >= kPagesAtOnce * kPage; done += kPagesAtOnce * kPage) {
    for (size_t line = 0; line < kPage; line += 2 * kCacheLine) {
      for (size_t at = done + line; at < done + kPagesAtOnce * kPage; at += kPage) {
        __builtin_prefetch(pointer_to(address_of(src) + at + 4 * kCacheLine));
        __builtin_prefetch(pointer_to(address_of(src) + at + 5 * kCacheLine));
        stream_line(dst + at, src + at);
        stream_line(dst + at + kCacheLine, src + at + kCacheLine);
      }
    }
  }
  for (; bytes - done >= kCacheLine; done += kCacheLine) stream_line(dst + done, src + done);
  std::memcpy(dst + done, src + done, bytes - done);
}

[[gnu::target("cldemote")]] void demote_lines(std::byte* begin, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kCacheLine) _cldemote(begin + at);
}

// A tenth faster than a memcpy followed by demote_lines.
[[gnu::target("avx,cldemote")]] void store_demoted(std::byte* dst, const std::byte* src,
                                                   size_t bytes) {
  constexpr size_t kAhead = 1 * KiB;
  constexpr size_t kBehind = 2 * KiB;  // by then the store has finished
  size_t done = 0;
  for (; bytes - done >= kCacheLine; done += kCacheLine) {
    __builtin_prefetch(pointer_to(address_of(src) + done + kAhead));
    __builtin_prefetch(pointer_to(address_of(dst) + done + kAhead));
    const auto* from = reinterpret_cast<const __m256i*>(src + done);
    auto* to = reinterpret_cast<__m256i*>(dst + done);
    _mm256_storeu_si256(to, _mm256_loadu_si256(from));
    _mm256_storeu_si256(to + 1, _mm256_loadu_si256(from + 1));
    if (done >= kBehind) _cldemote(dst + done - kBehind);
  }
  std::memcpy(dst + done, src + done, bytes - done);
  const size_t demoted = done - std::min(done, kBehind);
  demote_lines(dst + demoted, bytes - demoted);
}

bool has_cldemote() noexcept {
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &features, &unused) != 0 &&
         (features & bit_CLDEMOTE) != 0;
}

// Asked once, since a virtual machine traps the question.
const bool kCanDemote = has_cldemote();

#else

void demote_lines(std::byte* /*begin*/, size_t /*bytes*/) {}
constexpr bool kCanDemote = false;

#endif

}  // namespace

bool can_demote() noexcept { return kCanDemote; }

void demote(std::byte* begin, size_t bytes) noexcept {
  if (kCanDemote) demote_lines(begin, bytes);
}

void finish_stores([[maybe_unused]] Store store) noexcept {
#if defined(__x86_64__)
  if (store == Store::streaming) _mm_sfence();
#endif
}

void start_stores(std::byte* dst, const std::byte* src, size_t bytes,
                  [[maybe_unused]] Store store) noexcept {
#if defined(__x86_64__)
  if (store == Store::streaming && __builtin_cpu_supports("avx")) {
    return stream_bytes(dst, src, bytes);
  }
  if (store == Store::demoted && __builtin_cpu_supports("avx"))
    return store_demoted(dst, src, bytes);
#endif
  std::memcpy(dst, src, bytes);
}

void host_copy(std::byte* dst, const std::byte* src, size_t bytes) {
  if (bytes < kSmallPiece || overlap(dst, bytes, src, bytes)) {
    std::memmove(dst, src, bytes);
    return;
  }
  const Store store = store_for(bytes);
  const size_t threads = threads_for(bytes);
  Prefault prefault({dst, bytes}, Access::write);
  if (threads == 1 && !prefault.has_work()) return store_bytes(dst, src, bytes, store);
  // Large pieces are the destination's huge pages, so that no two threads fault on the same one.
  const size_t piece = bytes >= 2 * threads * kHugePage ? kHugePage : kSmallPiece;
  const size_t lead = address_of(dst) % piece;
  parallel_for(divide_up(lead + bytes, piece), threads, [&](size_t index) {
    const size_t from = std::max(index * piece, lead) - lead;
    const size_t to = std::min((index + 1) * piece - lead, bytes);
    prefault.before_touching(from, to - from);
    store_bytes(dst + from, src + from, to - from, store);
  });
}

}  // namespace pk

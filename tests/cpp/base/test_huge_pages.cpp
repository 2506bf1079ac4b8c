// Which memory is advised to get huge pages, and when that stops.
#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/host_memory.h"
#include "base/huge_pages.h"
#include "support/support.h"

namespace pk::test {
namespace {

using std::chrono::milliseconds;

constexpr size_t kBytes = 24 * kMiB;

// As the kernel names it: "hg" for huge pages, "nh" against them, or nothing.
std::string advice_at(const void* pointer) {
  std::ifstream maps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    if (std::istringstream(line) >> std::hex >> begin >> dash >> end && dash == '-') {
      inside = begin <= address(pointer) && address(pointer) < end;
    } else if (inside && line.starts_with("VmFlags:")) {
      for (const char* flag : {"hg", "nh"}) {
        if (line.find(std::string(" ") + flag) != std::string::npos) return flag;
      }
    }
  }
  return "";
}

void with_huge_pages(const std::function<void()>& body) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage")) SKIP("no huge pages here");
  in_fresh_process({kFourThreads}, body);
}

// As a program's own, from a huge page's boundary on, with room to spare. It is never unmapped.
uint8_t* untouched() {
  void* mapped =
      mmap(nullptr, 2 * kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return reinterpret_cast<uint8_t*>(round_up(address(mapped), kHugePage));
}

void download_to(uint8_t* dst) {
  const Buffer src(Memory::device, kBytes);
  CHECK_OK(pk_memcpy(dst, src.data(), kBytes, nullptr));
  CHECK_BYTES(ByteSpan(dst, kBytes), src.initial());
}

TEST(an_untouched_destination_is_advised_only_within_the_bytes_written) {
  with_huge_pages([] {
    uint8_t* memory = untouched();
    download_to(memory + 100);
    CHECK_EQ(advice_at(memory), "");
    CHECK_EQ(advice_at(memory + kHugePage), "hg");
    CHECK_EQ(advice_at(memory + kBytes - 1), "hg");
    CHECK_EQ(advice_at(memory + kBytes), "");
    unsigned char resident = 0;
    CHECK_EQ(mincore(memory + kBytes + 2 * kHugePage, 1, &resident), 0);
    CHECK_EQ(resident & 1, 0);
  });
}

TEST(a_new_destination_gets_its_pages_and_no_bytes_while_the_stream_is_busy) {
  need_sim();
  in_fresh_process({kFourThreads}, [] {
    uint8_t* memory = untouched() + 100;
    const OwnStream stream;
    const Buffer src(Memory::device, kBytes);
    const uint64_t stall = pk_sim_stall(stream);
    const Bytes written = queue_fill(src.data(), kBytes, stream);
    CHECK_EQ(pk_memcpy_with(memory, src.data(), kBytes, stream, PK_COPY_IF_READY),
             PK_ERROR_NOT_READY);
    for (size_t at = 0; at < kBytes; at += 100 * kKiB) CHECK(!faults(memory + at, Access::write));
    CHECK_BYTES(ByteSpan(memory, kBytes), Bytes(kBytes));
    pk_sim_release(stall);
    CHECK_OK(pk_memcpy(memory, src.data(), kBytes, stream));
    CHECK_BYTES(ByteSpan(memory, kBytes), written);
  });
}

TEST(a_programs_advice_against_huge_pages_stands) {
  with_huge_pages([] {
    for (const size_t from : {size_t{0}, 5 * kMiB}) {
      uint8_t* memory = untouched();
      CHECK_EQ(madvise(memory + from, 6 * kMiB, MADV_NOHUGEPAGE), 0);
      download_to(memory);
      for (size_t at = from; at < from + 6 * kMiB; at += kMiB / 2) {
        CHECK_EQ(advice_at(memory + at), "nh");
      }
      CHECK_EQ(advice_at(memory + kBytes - 1), "hg");
    }
  });
}

TEST(a_mapping_that_was_written_whole_or_is_shared_can_still_grow) {
  with_huge_pages([] {
    for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
      const size_t bytes = kBytes + (sharing == MAP_SHARED ? 3 * kMiB : 0);
      void* memory = mmap(untouched() + 8 * kKiB, bytes, PROT_READ | PROT_WRITE,
                          sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
      download_to(static_cast<uint8_t*>(memory));
      CHECK_EQ(advice_at(memory), sharing == MAP_PRIVATE ? "hg" : "");
      CHECK(mremap(memory, bytes, 4 * kBytes, MREMAP_MAYMOVE) != MAP_FAILED);
    }
  });
}

TEST(memory_that_has_its_pages_gets_no_advice) {
  with_huge_pages([] {
    uint8_t* memory = untouched();
    randomize({memory, kBytes});
    download_to(memory);
    CHECK_EQ(advice_at(memory + kBytes / 2), "");
  });
}

TEST(a_few_slow_faults_are_forgiven_and_many_are_not) {
  FaultBudget budget;
  for (int i = 0; i < 10'000; ++i) {
    CHECK(!budget.spend(kHugePage, i % 50 == 0 ? milliseconds(30) : milliseconds(0)));
  }
  int faults = 1;
  while (!budget.spend(kHugePage, milliseconds(6))) ++faults;
  CHECK(faults > 10 && faults < 32);
}

TEST(slow_faults_end_the_advice_only_if_the_kernel_is_compacting) {
  with_huge_pages([] {
    count_compactions_by([]() noexcept { return uint64_t{7}; });
    note_faults(kHugePage, milliseconds(500));
    CHECK(huge_pages_pay());

    const Span ours{reinterpret_cast<std::byte*>(untouched()), kBytes};
    const Span programs{reinterpret_cast<std::byte*>(untouched()), kBytes};
    CHECK_EQ(madvise(programs.begin, kBytes, MADV_HUGEPAGE), 0);
    const Advice on_ours = advise_callers(ours);
    const Advice on_programs = advise_callers(programs);

    count_compactions_by([]() noexcept {
      static uint64_t stalls = 0;
      return ++stalls;
    });
    note_faults(kHugePage, milliseconds(500));
    CHECK(!huge_pages_pay());

    // A copy that is under way takes back its own advice, and not the program's.
    taking_huge_pages(ours, on_ours, [] {});
    taking_huge_pages(programs, on_programs, [] {});
    CHECK_EQ(advice_at(ours.begin), "nh");
    CHECK_EQ(advice_at(programs.begin), "hg");

    uint8_t* memory = untouched();
    download_to(memory);
    CHECK_EQ(advice_at(memory + kBytes / 2), "");
    CHECK_EQ(advice_at(map_host(kBytes, Sharing::copied)), "nh");
    CHECK_EQ(advice_at(allocate(PK_PAGEABLE, kBytes)), "nh");
  });
}

}  // namespace
}  // namespace pk::test

#include "pool/backing/backup.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_memory.h"
#include "base/workers.h"

namespace pk {
namespace {

// A gap this small costs less to copy than a transfer of its own. Its pages are its neighbours'.
constexpr size_t kSmallGap = 4 * KiB;

std::byte* map_if_available(size_t bytes) {
  // The system would promise it, and kill a process once it was touched.
  if (const size_t available = host_memory().available; bytes > available) {
    fail(PK_ERROR_OUT_OF_MEMORY,
         "Keeping the pool's contents needs %s of host memory, and %s is free.",
         describe_bytes(bytes).c_str(), describe_bytes(available).c_str());
  }
  return map_host(bytes, Sharing::copied);
}

uintptr_t start_of(const Backup::Stretch& stretch) { return address_of(stretch.on_device.begin); }

}  // namespace

std::vector<Backup::Stretch> stretches_of(const std::vector<Hold>& blocks) {
  std::vector<Backup::Stretch> stretches;
  const Block* last = nullptr;
  for (const Hold& block : blocks) {
    // Never from one huge page into the next, which may be another reservation's.
    const bool joins = last != nullptr && block->address - last->end() < kSmallGap &&
                       block->address / kHugePage == (last->end() - 1) / kHugePage;
    if (!joins) stretches.push_back({{block->base(), 0}, nullptr});
    stretches.back().on_device.bytes = block->end() - start_of(stretches.back());
    last = block.get();
  }
  std::ranges::sort(stretches, {}, start_of);
  return stretches;
}

Backup::Backup(const std::vector<Hold>& blocks) : whole_(stretches_of(blocks)) {
  size_t bytes = 0;
  for (const Stretch& stretch : whole_) bytes += stretch.on_device.bytes;
  // A fresh mapping too small for a huge page takes longer to fault in than its bytes take to copy.
  if (bytes < kHugePage) small_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
  memory_ = {small_ ? small_.get() : map_if_available(bytes), bytes};
  std::byte* next = memory_.begin;
  for (Stretch& stretch : whole_)
    stretch.on_host = std::exchange(next, next + stretch.on_device.bytes);
}

Backup::~Backup() {
  if (small_) return;
  // One thread would take a tenth as long as the upload.
  constexpr size_t kShare = 256 * MiB;
  try {
    parallel_for(memory_.bytes / kShare, thread_count(),
                 [&](size_t index) { discard_host(memory_.begin + index * kShare, kShare); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  unmap_host(memory_.begin, memory_.bytes);
}

// With fewer blocks no gap is smaller, so each stretch lies within one of the whole.
std::vector<Backup::Stretch> Backup::stretches(const std::vector<Hold>& blocks) const {
  std::vector<Stretch> parts = stretches_of(blocks);
  for (Stretch& part : parts) {
    const Stretch& around = *(std::ranges::upper_bound(whole_, start_of(part), {}, start_of) - 1);
    part.on_host = around.on_host + (start_of(part) - start_of(around));
  }
  return parts;
}

void Backup::keep_only(const std::vector<Hold>& blocks) {
  std::byte* next = memory_.begin;
  for (const Stretch& kept : stretches(blocks)) {
    discard_host(next, kept.on_host - next);
    next = kept.on_host + kept.on_device.bytes;
  }
  discard_host(next, memory_.begin + memory_.bytes - next);
}

}  // namespace pk

#include "copy/paths/device_rows.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "copy/paths/device_copy.h"
#include "copy/paths/scratch.h"

namespace pk {
namespace {

// To find repeats, the kernel takes a bit for each row of the destination. That may be this much,
// or as much as the indices take.
constexpr size_t kFewSeenBytes = 512 * KiB;

// Null on a machine that pins no memory.
std::unique_ptr<Scratch> pinned_word(Stream& stream) {
  try {
    return std::make_unique<Scratch>(PK_PINNED, sizeof(uint32_t), stream);
  } catch (const Error& error) {
    if (!is_refusal(error.code())) throw;
    return nullptr;
  }
}

}  // namespace

bool queue_checked_rows(Layout layout, const GivenRows* to, const GivenRows* from,
                        const Order& order) {
  Context& context = order.context();
  const auto count = static_cast<size_t>(layout.dims[0].extent);
  const size_t table_bytes = count * sizeof(int64_t);
  const size_t seen_words = to != nullptr ? divide_up(static_cast<size_t>(to->limit), 32) : 0;
  const size_t seen_bytes = seen_words * sizeof(uint32_t);
  if (count > kernels::kMostItems ||
      layout.count() / count * std::max(layout.to.bytes, layout.from.bytes) > kernels::kMostItems ||
      seen_bytes > std::max(kFewSeenBytes, table_bytes) || !context.has_kernels()) {
    return false;
  }
  const std::unique_ptr<Scratch> verdict = pinned_word(*order.stream());
  if (!verdict) return false;
  const Scratch memory(PK_DEVICE,
                       (to != nullptr && from != nullptr ? 2 : 1) * table_bytes + seen_bytes,
                       *order.stream());
  auto& fault = *reinterpret_cast<uint32_t*>(verdict->data());
  fault = 0;
  std::byte* next = memory.data();
  const auto check = [&](const GivenRows& given, RowIndices& checked, std::byte* seen) {
    kernels::RowCheck job{};
    job.rows = checked.on_device = address_of(std::exchange(next, next + table_bytes));
    job.limit = static_cast<uint64_t>(given.limit);
    job.seen = address_of(seen);
    job.fault = address_of(&fault);
    queue_row_check(context, job, given.layout, order.handle());
  };
  order.queue([&] {
    if (from != nullptr) check(*from, layout.src_indices, nullptr);
    if (to != nullptr) {
      context.fill_async(next + table_bytes, 0, sizeof(uint32_t), seen_words, order.handle());
      check(*to, layout.dst_indices, next + table_bytes);
    }
    order.wait_for_stream();
    verdict->note_idle();
    if (fault == 0) queue_kernels(context, layout, order.handle());
  });
  return fault == 0;
}

}  // namespace pk

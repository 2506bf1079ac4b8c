#include "work.h"

#include <vector>

#include "violation.h"

namespace pk::sim {
namespace {

constexpr size_t kPitchLimit = size_t{1} << 31;

Range span_of(const void* first, size_t pitch, const Rows& rows) {
  return Range::of(first, (rows.height - 1) * pitch + rows.width);
}

// Rows may interleave without sharing a byte.
bool ends_overlap(const Rows& rows) {
  Range dst = Range::of(rows.dst, rows.width);
  Range src = Range::of(rows.src, rows.width);
  for (size_t dst_row = 0, src_row = 0; dst_row < rows.height && src_row < rows.height;) {
    if (dst.overlaps(src)) return true;
    if (dst.begin < src.begin) {
      dst = {dst.begin + rows.dst_pitch, dst.end + rows.dst_pitch};
      ++dst_row;
    } else {
      src = {src.begin + rows.src_pitch, src.end + rows.src_pitch};
      ++src_row;
    }
  }
  return false;
}

Work rows_work(const Memory& memory, const Rows& rows) {
  if (rows.width == 0 || rows.height == 0) return {};
  const Range dst = span_of(rows.dst, rows.dst_pitch, rows);
  const Range src = span_of(rows.src, rows.src_pitch, rows);
  memory.classify(dst);
  memory.classify(src);
  if (dst.overlaps(src) && ends_overlap(rows)) throw Violation("The ends of a copy overlap.");
  const auto run = [&memory, rows] {
    for (size_t row = 0; row < rows.height; ++row) {
      memory.copy(static_cast<std::byte*>(rows.dst) + row * rows.dst_pitch,
                  static_cast<const std::byte*>(rows.src) + row * rows.src_pitch, rows.width);
    }
  };
  return {run, {dst, src}, nullptr};
}

}  // namespace

Work copy_work(const Memory& memory, void* dst, const void* src, size_t bytes) {
  return rows_work(memory, {dst, bytes, src, bytes, bytes, 1});
}

Work copy_rows_work(const Memory& memory, const Rows& rows) {
  for (const size_t pitch : {rows.dst_pitch, rows.src_pitch}) {
    if (pitch < rows.width || pitch >= kPitchLimit) {
      fail(PK_ERROR_INVALID_VALUE, "Rows of %zu bytes cannot have pitch %zu.", rows.width, pitch);
    }
  }
  return rows_work(memory, rows);
}

Work snapshot_work(const Memory& memory, void* dst, const void* src, size_t bytes) {
  std::vector<std::byte> saved(bytes);
  memory.copy(saved.data(), src, bytes);
  return {
      [&memory, dst, saved = std::move(saved)] { memory.copy(dst, saved.data(), saved.size()); },
      {Range::of(dst, bytes)},
      nullptr};
}

Work fill_work(const Memory& memory, void* dst, uint32_t value, size_t width, size_t count) {
  if ((width != 1 && width != 2 && width != 4) || reinterpret_cast<uintptr_t>(dst) % width != 0) {
    fail(PK_ERROR_INVALID_VALUE, "A fill at %p cannot have width %zu.", dst, width);
  }
  if (count == 0) return {};
  const size_t bytes = width * count;
  return {[&memory, dst, value, width, bytes] { memory.fill(dst, value, width, bytes); },
          {Range::of(dst, bytes)},
          nullptr};
}

void require_reachable(const Memory& memory, const Work& work, int device) {
  for (const Range range : work.touches) {
    const auto allocation = memory.classify(range);
    if (!allocation) throw Violation("A kernel was given pageable memory.");
    if (allocation->hidden) throw Violation("A kernel was given registered memory's host address.");
    if (allocation->space == PK_DEVICE && (allocation->open_to & bit_of(device)) == 0) {
      throw Violation("A kernel was given another device's memory.");
    }
  }
}

void require_plain_copy(const Memory& memory, const Work& work, int device) {
  bool closed = false;
  for (const Range range : work.touches) {
    const auto end = memory.classify(range);
    if (!end || end->space != PK_DEVICE) return;
    closed = closed || (end->owner == Owner::mapping && (end->open_to & bit_of(device)) == 0);
  }
  if (closed) throw Violation("A plain device copy was given pages that are closed to its stream.");
}

}  // namespace pk::sim

#include "file/group.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/host/prefault.h"
#include "copy/paths/device_run.h"
#include "copy/staging/pacing.h"
#include "copy/staging/staging.h"
#include "file/piece_calls.h"
#include "stream/streams.h"

namespace pk {
namespace {

// A disk can take minutes, and the interrupt check must not run while we have slots or workers. So
// the work comes in turns.
class Turn {
 public:
  explicit Turn(const OpenFile& file) : file_(file), timed_(interruptible()) {}

  bool is_over() const {
    return file_.failed() || (timed_ && std::chrono::steady_clock::now() > deadline_);
  }

  void next() {
    file_.throw_if_failed();
    check_interrupt();
    deadline_ = std::chrono::steady_clock::now() + kLength;
  }

 private:
  static constexpr std::chrono::milliseconds kLength{250};

  const OpenFile& file_;
  bool timed_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + kLength;
};

// Bytes that follow each other both in the file and in a run.
struct Part {
  size_t in_run;
  uint64_t offset;
  size_t bytes;
  std::byte* memory;  // only on the host
};

template <class Visit>
void for_each_part(const std::vector<Part>& parts, size_t from, size_t bytes, Visit visit) {
  auto part = std::ranges::upper_bound(parts, from, {}, &Part::in_run) - 1;
  for (; part != parts.end() && part->in_run < from + bytes; ++part) {
    const size_t begin = std::max(part->in_run, from);
    const size_t end = std::min(part->in_run + part->bytes, from + bytes);
    if (begin < end) visit(*part, begin - part->in_run, end - begin);
  }
}

size_t in_file(const FloatCast* cast, size_t bytes) {
  return cast != nullptr ? cast->in_file(bytes) : bytes;
}

// Moves these bytes of the run. place(part, at) gives the memory of a part's byte `at`.
template <class Place>
void move_piece(OpenFile& file, FloatCast* cast, const std::vector<Part>& parts, size_t from,
                size_t bytes, Store store, Place place) {
  PieceCalls calls(file, cast, store);
  for_each_part(parts, from, bytes, [&](const Part& part, size_t at, size_t count) {
    calls.add(place(part, at), part.offset + in_file(cast, at), in_file(cast, count));
  });
}

size_t threads_of(const OpenFile& file, size_t bytes) {
  if (file.access().one_thread) return 1;
  return std::min(threads_for(bytes), file.access().reopened ? Descriptors::kMost : SIZE_MAX);
}

class FilePayload final : public Payload {
 public:
  FilePayload(OpenFile& file, const Group& group, FloatCast* cast, Context& context,
              Direction direction)
      : file_(file), cast_(cast), run_(context, direction), turn_(file) {
    auto range = group.ranges.begin();
    for (const End& end : group.ends) {
      const size_t start = run_.add(end.span());
      for (size_t done = 0; done < end.bytes; done += range++->bytes) add(start + done, *range);
    }
    // Loading the kernels takes longer than this many transfers, and waits for the whole device.
    constexpr size_t kManySmall = 256;
    if (run_.small_spans() >= kManySmall && context.has_kernels()) run_.use_kernels();
  }

  void transfer(Context& context, Direction direction) {
    if (std::max(run_.bytes(), in_file(cast_, run_.bytes())) <= kSmallestFilePiece)
      return transfer_in_one_slot(context, direction);
    for (;; turn_.next()) {
      const size_t left = run_.bytes() - done_;
      const size_t threads = threads_of(file_, std::max(left, in_file(cast_, left)));
      demotes_ = !file_.writes() && cast_ == nullptr &&
                 store_for_upload(true, threads, can_demote()) == Store::demoted;
      done_ += stage(context, direction, *this, left, threads);
      if (done_ == run_.bytes()) return;
    }
  }

  void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept override {
    offset += done_;
    move_piece(file_, cast_, parts_, offset, bytes, store,
               [&](const Part& part, size_t at) { return slot + (part.in_run + at - offset); });
    // The kernel has left them in this core's cache, where the device is slow to find them. Moving
    // them takes longer than the read, so it needs threads to spare.
    if (demotes_) demote(slot, bytes);
  }
  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    // After a failure a slot may hold another copy's bytes.
    if (!file_.failed()) run_.queue(slot, done_ + offset, bytes);
  }
  Kernels kernels() const override { return run_.kernels(); }
  size_t piece_bytes() const override { return file_.access().piece_bytes; }
  bool stops() const override { return turn_.is_over(); }

 private:
  // With nothing to overlap, the pipeline's events and its offer to the workers are pure cost.
  void transfer_in_one_slot(Context& context, Direction direction) {
    const size_t bytes = run_.bytes();
    SlotLease slots(context, direction, kernels());
    int number = -1;
    wait_until([&] { return (number = slots.take(bytes, bytes)) >= 0; });
    const Slot slot = slots.for_link(number);
    if (direction == Direction::upload) on_host(slot.host, 0, bytes, Store::cached);
    try {
      on_device(slot, 0, bytes);
      context.synchronize_stream(slot.stream);
    } catch (...) {
      slots.drain();
      throw;
    }
    if (direction == Direction::download) on_host(slot.host, 0, bytes, Store::cached);
  }

  void add(size_t in_run, const pk_file_range& range) {
    Part* last = parts_.empty() ? nullptr : &parts_.back();
    if (last && last->in_run + last->bytes == in_run &&
        last->offset + in_file(cast_, last->bytes) == range.offset) {
      last->bytes += range.bytes;
    } else {
      parts_.push_back({in_run, range.offset, range.bytes, nullptr});
    }
  }

  OpenFile& file_;
  FloatCast* cast_;
  DeviceRun run_;
  std::vector<Part> parts_;
  Turn turn_;
  size_t done_ = 0;  // in earlier turns
  bool demotes_ = false;
};

void transfer_on_host(OpenFile& file, const Group& group, FloatCast* cast) {
  std::vector<Part> parts;
  size_t total = 0;
  Prefault prefault(Access::write);
  for (const pk_file_range& range : group.ranges) {
    if (!file.writes() && range.data != nullptr)
      prefault.add({static_cast<std::byte*>(range.data), range.bytes}, total);
    parts.push_back({total, range.offset, range.bytes, static_cast<std::byte*>(range.data)});
    total += range.bytes;
  }
  // A thread to each huge page of the memory, which is often untouched.
  const size_t piece = std::max(file.access().piece_bytes, kHugePage);
  const size_t threads = std::min(threads_of(file, total), divide_up(total, piece));
  std::atomic<size_t> next{0};
  for (Turn turn(file);; turn.next()) {
    // A task for each piece, since a worker can leave for another copy only between tasks.
    parallel_for(divide_up(total - next, piece), threads, [&](size_t /*task*/) {
      if (turn.is_over()) return;
      const size_t offset = next.fetch_add(piece);
      prefault.before_touching(offset, piece);
      move_piece(file, cast, parts, offset, piece, Store::cached, [](const Part& part, size_t at) {
        return part.memory != nullptr ? part.memory + at : nullptr;
      });
    });
    if (next >= total) return;
  }
}

}  // namespace

void transfer_group(OpenFile& file, const Group& group, FloatCast* cast) {
  if (!group.ends.empty() && group.ends.front().on_device()) {
    Context& context = find_context(group.ends.front().device);
    const Direction direction = file.writes() ? Direction::download : Direction::upload;
    FilePayload(file, group, cast, context, direction).transfer(context, direction);
  } else {
    transfer_on_host(file, group, cast);
  }
  file.throw_if_failed();
}

}  // namespace pk

#include "stream/private_stream.h"

#include <exception>
#include <mutex>
#include <vector>

#include "base/lock.h"

namespace pk {
namespace {

// Never used in a forked child, so a plain mutex will do.
class SpareStreams {
 public:
  StreamHandle take(Context& context) {
    const std::lock_guard guard(mutex_);
    for (Entry& entry : entries_) {
      if (entry.context != &context || entry.taken) continue;
      entry.taken = true;
      return entry.stream;
    }
    entries_.reserve(entries_.size() + 1);
    return entries_.emplace_back(Entry{&context, context.create_stream(), true}).stream;
  }

  void give(Context& context, StreamHandle stream) noexcept {
    const std::lock_guard guard(mutex_);
    for (Entry& entry : entries_) {
      if (entry.context == &context && entry.stream == stream) entry.taken = false;
    }
  }

 private:
  struct Entry {
    Context* context;
    StreamHandle stream;
    bool taken;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace

PrivateStream::PrivateStream(Context& context)
    : context_(context), handle_(immortal<SpareStreams>().take(context)) {}

PrivateStream::~PrivateStream() { immortal<SpareStreams>().give(context_, handle_); }

void PrivateStream::drain() const noexcept {
  try {
    context_.synchronize_stream(handle_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error is reported
  }
}

}  // namespace pk

#include "stream/context_fences.h"

#include <algorithm>

#include "base/error.h"
#include "stream/rounds.h"

namespace pk {

StreamRef all_streams(Context& context) {
  return std::make_shared<Stream>(context, nullptr, UINT64_MAX - 1, false);
}

uint64_t next_moment() noexcept {
  static constinit std::atomic<uint64_t> latest{0};
  return ++latest;
}

bool ContextFences::add(Context& context, Uses& pending) {
  auto own =
      std::ranges::find(taken_, &context, [](const auto& each) { return &each.first->context(); });
  if (own == taken_.end()) {
    if (stream_ != nullptr && stream_->capture() != Capture::none) return false;
    const FencePermit permit(&context);
    // A stream that is recorded on the block can be asked too, though it is not registered.
    const auto captures = [&](const StreamRef& stream) {
      return &stream->context() == &context && stream->capturing();
    };
    if (!permit || std::ranges::any_of(pending.standing_streams(), captures)) {
      fail(PK_ERROR_CAPTURING,
           "Cannot follow the work on memory that was exported, or made on a bare stream handle, "
           "while another stream captures a graph. Use the capturing stream, or wait for its end.");
    }
    if (began_ == 0) began_ = next_moment();
    own = taken_.emplace(own, all_streams(context), Fence::everything(context));
  }
  pending.add(own->first, own->second);
  return true;
}

}  // namespace pk

// Holds, and all that is done to a block outside the warm allocation and free.
//
// Two things delay the reuse of a freed block, and nothing else does. A hold is a count on the
// host, kept by a running copy, an export or a graph. A use is queued GPU work, noted by stream in
// the block's Uses. A free marks the block, and turns what is known of its streams into fences. The
// last hold to end gives it to the ledger, which lets it wait for those fences.
//
// Each method takes the lock of the block's books, so none may be called with it, and no Hold may
// be destroyed under it. Streams are fenced and waited for without that lock, on a copy of the
// uses. Ending a hold never calls the backend, so it is safe in the driver's callback for a graph's
// end.
#pragma once

#include <utility>
#include <vector>

#include "pool/books/books.h"
#include "stream/context_fences.h"

namespace pk {

// Keeps a block's memory valid, even past its free.
class Hold {
 public:
  Hold() = default;
  // A copy's hold is an access, which a suspension waits for and then refuses.
  enum class Purpose : bool { keep, access };
  // The block around `pointer`, or none if the memory is not a pool's. Throws if it is a pool's but
  // in no live block.
  explicit Hold(const void* pointer, Purpose purpose = Purpose::keep);
  Hold(Hold&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), access_(std::exchange(other.access_, 0)) {}
  Hold& operator=(Hold&& other) noexcept {
    std::swap(block_, other.block_);
    std::swap(access_, other.access_);
    return *this;
  }
  ~Hold() {
    if (block_ != nullptr) drop(block_, access_);
  }

  // Every live block that has not been lost with its context, by zone and address.
  static std::vector<Hold> all_in(Books& books);
  // The block that starts at `pointer`, which has not been freed.
  static Hold for_free(Books& books, const void* pointer);

  explicit operator bool() const { return block_ != nullptr; }
  const Block* operator->() const { return block_; }
  Block* get() const { return block_; }
  Books& books() const { return zone_of(*block_).books; }
  const PoolSetup& setup() const { return books().setup(); }
  pk_space space() const { return setup().space; }
  int device() const { return setup().device; }  // -1 for host memory
  Context* context() const { return zone_of(*block_).context; }
  // Whether queued work can touch it, which none can once its context has ended.
  bool has_streams() const { return books().ordered() && context()->alive(); }
  // Throws for memory that has ended with its context: the address may be another allocation's now.
  void require_not_lost() const {
    if (books().ordered() && (space() == PK_DEVICE || context()->pins_by_driver())) {
      context()->require_alive();
    }
  }

  void require_awake() const { books().lock()->gate.require_awake(); }

  bool freed() const;
  bool is_slice() const;  // of a workspace
  // Whether it stands for foreign memory, of which it may be only a part.
  bool foreign() const { return block_->foreign; }

  // Move ownership from or to a raw Block*, leaving its count of holds unchanged.
  static Hold attach(Block* block) {
    Hold hold;
    hold.block_ = block;
    return hold;
  }
  Block* detach() { return std::exchange(block_, nullptr); }
  static void drop(Block* block, uint32_t access = 0) noexcept;
  // Holds the block once more, for as long as the graph that `stream` is capturing.
  void give_to_graph(Stream& stream) const;
  void set_locked(bool locked) const;
  void set_tag(const char* tag) const;

  // Notes work that we have queued on the block, up to `fence`.
  void note(const StreamRef& stream, const Fence& fence) const;
  // As pk_record_stream with a stream, with PK_STREAM_UNKNOWN and with PK_STREAM_HOME.
  void record(const StreamRef& stream) const;
  void record_anywhere() const;
  void record_home() const;
  // Between these, a consumer may queue work on the block in any stream. The second never calls the
  // backend.
  void begin_export() const;
  void end_export() const noexcept;
  // The work that pk_follow puts before `stream`, or before the host if there is none. The blocks
  // of one call share their `fences`.
  Uses pending(const Stream* stream, ContextFences& fences) const;
  Uses pending(const Stream* stream) const {
    ContextFences fences(stream);
    return pending(stream, fences);
  }

  // Frees after the work now in `stream`, if there is one, and after all the block's other uses.
  void free(const StreamRef& stream) const;
  // Like free, but does nothing if the block has been freed. If the driver fails, the block waits
  // for a device-wide fence instead.
  void free_regardless(Stream* stream) const noexcept;

 private:
  Hold again() const;
  void follow_consumers(Uses& pending, ContextFences& fences) const;
  // False if another holder has added a use meanwhile.
  bool try_free(const StreamRef& stream) const;

  Block* block_ = nullptr;
  uint32_t access_ = 0;  // its ticket, if it is one
};

// Throws if there is none.
Hold required_block(const void* pointer);

}  // namespace pk

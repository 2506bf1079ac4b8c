// The directory from callers' handles to Stream objects.
//
// It owns the durable streams, and finds them by handle. A foreign handle may have been destroyed
// and reissued since we last saw it, so those are found by the driver's id for the stream, and last
// only while a block or a lane refers to them. There is one legacy stream for each life of a
// context.
//
// Each thread caches its latest lookups, so a warm call takes no lock. An entry is stale once
// `changes` has risen, and that of a foreign handle is also checked against the driver's id each
// time. The directory's lock guards only its tables: the driver is never called under it.
#include "stream/streams.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace pk {
namespace {

struct Directory {
  struct Entry {
    StreamRef stream;
    size_t registrations = 0;
    bool ours = false;
  };

  Lock lock;
  std::vector<StreamRef> legacy;
  std::unordered_map<pk_stream, Entry> durable;
  std::unordered_map<uint64_t, std::weak_ptr<Stream>> foreign;  // by id
  size_t prune_at = 64;
};

constinit std::array<std::atomic<Stream*>, kMaxDevices> current_legacy{};
// Rises whenever a handle becomes or stops being durable.
constinit std::atomic<uint64_t> changes{1};

// A thread's latest lookups.
struct Recent {
  struct Entry {
    pk_stream handle = nullptr;
    uint64_t changes = 0;
    StreamRef stream;
  };

  std::array<Entry, 8> entries;
  size_t next = 0;
};

// A thread_local object would be gone for calls from the main thread's exit handlers.
constinit thread_local Recent* recent = nullptr;
constinit pthread_key_t recent_key{};

[[gnu::constructor]] void watch_thread_exits() {
  pthread_key_create(&recent_key, [](void*) { delete std::exchange(recent, nullptr); });
}

Recent::Entry* find_recent(pk_stream handle) {
  if (recent == nullptr) return nullptr;
  for (Recent::Entry& entry : recent->entries) {
    if (entry.handle == handle) return &entry;
  }
  return nullptr;
}

// Asking a capturing stream for its id spoils the capture, so there the handle stands in.
uint64_t identify(Context& context, StreamHandle handle) {
  return context.capture(handle) == Capture::none ? context.stream_id(handle) : ~address_of(handle);
}

StreamRef look_up(pk_stream handle, int device) {
  if (handle == PK_STREAM_ANY || handle == PK_STREAM_UNKNOWN || handle == PK_STREAM_HOME) {
    fail(PK_ERROR_INVALID_VALUE, "This call needs a real stream, not PK_STREAM_%s.",
         handle == PK_STREAM_ANY ? "ANY" : (handle == PK_STREAM_HOME ? "HOME" : "UNKNOWN"));
  }
  auto& directory = immortal<Directory>();
  {
    const Guard guard(directory.lock);
    const auto found = directory.durable.find(handle);
    if (found != directory.durable.end()) return found->second.stream;
  }
  Context& context =
      find_context(handle == kPerThreadStream ? device : backend().stream_device(handle));
  const uint64_t id = identify(context, handle);
  const Guard guard(directory.lock);
  if (directory.foreign.size() >= directory.prune_at) {
    std::erase_if(directory.foreign, [](const auto& entry) { return entry.second.expired(); });
    directory.prune_at = 2 * directory.foreign.size() + 64;
  }
  std::weak_ptr<Stream>& known = directory.foreign[id];
  StreamRef stream = known.lock();
  if (!stream || &stream->context() != &context || stream->handle() != handle) {
    known = stream = std::make_shared<Stream>(context, handle, id, false);
  }
  return stream;
}

[[gnu::noinline]] Stream& look_up_and_keep(pk_stream handle, int device) {
  if (recent == nullptr) {
    recent = new Recent;
    pthread_setspecific(recent_key, recent);
  }
  Recent::Entry* entry = find_recent(handle);
  if (entry == nullptr) entry = &recent->entries[recent->next++ % recent->entries.size()];
  const uint64_t before = changes.load(std::memory_order_acquire);
  *entry = {handle, before, look_up(handle, device)};
  return *entry->stream;
}

[[gnu::noinline]] Stream& look_up_legacy(Context& context) {
  auto& directory = immortal<Directory>();
  const Guard guard(directory.lock);
  for (const StreamRef& known : directory.legacy) {
    if (&known->context() == &context) return *known;
  }
  Stream& made =
      *directory.legacy.emplace_back(std::make_shared<Stream>(context, nullptr, UINT64_MAX, true));
  current_legacy[context.device()].store(&made, std::memory_order_release);
  return made;
}

// Whether a foreign handle is still this stream, and is not capturing.
bool unchanged(const Stream& stream, int device) {
  if (stream.handle() == kPerThreadStream && &stream.context() != &find_context(device)) {
    return false;
  }
  try {
    return stream.capture() == Capture::none &&
           stream.context().stream_id(stream.handle()) == stream.id();
  } catch (const Error& error) {
    if (error.code() != PK_ERROR_CONTEXT_LOST) throw;
    return false;
  }
}

// The stream, and whether it may be capturing.
[[gnu::always_inline]] inline std::pair<Stream*, bool> find(pk_stream handle, int device) {
  if (is_default_stream(handle) && handle != kPerThreadStream) {
    return {&legacy_stream(find_context(device)), false};
  }
  const Recent::Entry* entry = find_recent(handle);
  const bool known = entry != nullptr && entry->changes == changes.load(std::memory_order_acquire);
  Stream* stream = known ? entry->stream.get() : nullptr;
  if (!known || !stream->durable()) {
    if (known && unchanged(*stream, device)) return {stream, false};
    stream = &look_up_and_keep(handle, device);
  }
  stream->context().require_alive();
  return {stream, true};
}

// Undoes one pk_stream_register, or with `ownership` the pk_stream_create. If that ends the
// stream's durability, this closes it and returns it.
StreamRef let_go(pk_stream handle, bool ownership) {
  auto& directory = immortal<Directory>();
  decltype(directory.durable)::node_type taken;
  {
    const Guard guard(directory.lock);
    const auto found = directory.durable.find(handle);
    if (ownership && (found == directory.durable.end() || !found->second.ours)) {
      fail(PK_ERROR_INVALID_VALUE,
           "Cannot destroy stream %p: it is not a live stream from pk_stream_create.", handle);
    }
    if (!ownership) {
      if (found == directory.durable.end() || found->second.registrations == 0) {
        fail(PK_ERROR_INVALID_VALUE, "Stream %p is not registered.", handle);
      }
      if (found->second.ours || found->second.registrations > 1) {
        --found->second.registrations;
        return nullptr;
      }
    }
    // Before the closing, so that no later call takes the stream for one that can still be asked.
    taken = directory.durable.extract(found);
    ++changes;
  }
  try {
    taken.mapped().stream->close();
  } catch (...) {
    const Guard guard(directory.lock);
    directory.durable.insert(std::move(taken));
    ++changes;
    throw;
  }
  return taken.mapped().stream;
}

}  // namespace

Stream& legacy_stream(Context& context) {
  Stream* found = current_legacy[context.device()].load(std::memory_order_acquire);
  return found != nullptr && &found->context() == &context ? *found : look_up_legacy(context);
}

ResolvedStream resolve_stream(pk_stream handle, int device) {
  const auto [stream, may_be_capturing] = find(handle, device);
  return {stream, may_be_capturing && stream->capture() == Capture::active};
}

Stream& peek_stream(pk_stream handle, int device) { return *find(handle, device).first; }

Context& find_context(int device) {
  Backend& machine = backend();
  return machine.context(device == -1 ? machine.current_device() : device);
}

std::vector<Context*> contexts_in_use() {
  Backend& machine = backend();
  std::vector<Context*> contexts;
  for (int device = 0; device < machine.device_count(); ++device) {
    if (machine.in_use(device)) contexts.push_back(&machine.context(device));
  }
  return contexts;
}

bool any_known_capture(const Context* only) {
  const auto counts = [&](const Context* context) { return only == nullptr || context == only; };
  std::vector<StreamRef> streams;
  auto& directory = immortal<Directory>();
  for (const Guard guard(directory.lock); const auto& [handle, entry] : directory.durable) {
    if (counts(&entry.stream->context())) streams.push_back(entry.stream);
  }
  const auto barred = [&](Context* context) {
    return counts(context) && context->capture(nullptr) != Capture::none;
  };
  return std::ranges::any_of(streams, &Stream::capturing) ||
         std::ranges::any_of(contexts_in_use(), barred);
}

void synchronize_context(Context& context) {
  std::vector<std::pair<StreamRef, Epoch>> ended;
  const auto end = [&](const StreamRef& stream) {
    if (&stream->context() == &context) ended.emplace_back(stream, stream->end_epoch());
  };
  {
    auto& directory = immortal<Directory>();
    const Guard guard(directory.lock);
    ended.reserve(directory.legacy.size() + directory.durable.size());
    for (const StreamRef& stream : directory.legacy) end(stream);
    for (const auto& [handle, entry] : directory.durable) end(entry.stream);
  }
  if (interruptible()) {
    Fence::everything(context).wait();  // only the wait for an event can be cut short
  } else {
    context.synchronize();
  }
  for (const auto& [stream, epoch] : ended) stream->pass(epoch);
}

pk_stream create_stream(int device) {
  Context& context = find_context(device);
  const auto destroy = [&](StreamHandle handle) { context.destroy_stream(handle); };
  std::unique_ptr<void, decltype(destroy)> made(context.create_stream(), destroy);
  const Directory::Entry entry{
      std::make_shared<Stream>(context, made.get(), context.stream_id(made.get()), true), 0, true};
  {
    auto& directory = immortal<Directory>();
    const Guard guard(directory.lock);
    ++changes;
    if (directory.durable.emplace(made.get(), entry).second) return made.release();
  }
  // A stream lost in a reset still has this handle, and its owner may yet destroy it.
  return create_stream(device);
}

void destroy_stream(pk_stream handle) {
  if (const StreamRef stream = let_go(handle, true)) stream->context().destroy_stream(handle);
}

void register_stream(pk_stream handle) {
  if (handle == kPerThreadStream) {
    fail(PK_ERROR_INVALID_VALUE,
         "The per-thread stream cannot be registered: each thread has one.");
  }
  if (is_default_stream(handle)) return;
  const StreamRef seen = find_stream(handle, -1);
  Directory::Entry entry{std::make_shared<Stream>(seen->context(), handle, seen->id(), true)};
  auto& directory = immortal<Directory>();
  const Guard guard(directory.lock);
  ++changes;
  ++directory.durable.try_emplace(handle, std::move(entry)).first->second.registrations;
}

void unregister_stream(pk_stream handle) {
  if (!is_default_stream(handle)) let_go(handle, false);
}

}  // namespace pk

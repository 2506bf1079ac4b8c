#include "suspend/contents.h"

#include "base/workers.h"
#include "copy/host/prefault.h"
#include "copy/paths/device_run.h"
#include "copy/staging/staging.h"
#include "stream/private_stream.h"

namespace pk {
namespace {

// It uses no kernels, which would keep device memory of their own.
class StretchPayload final : public Payload {
 public:
  StretchPayload(Context& context, Direction direction, std::vector<Backup::Stretch> stretches,
                 Span on_host)
      : upload_(direction == Direction::upload),
        stretches_(std::move(stretches)),
        run_(context, direction),
        on_host_(on_host.begin),
        prefault_(Access::write) {
    if (!upload_) prefault_.add_own(on_host);
    for (const Backup::Stretch& stretch : stretches_) run_.add(stretch.on_device);
  }

  size_t bytes() const { return run_.bytes(); }

  void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept override {
    run_.for_each_part(offset, bytes, [&](size_t index, size_t at, size_t in_slot, size_t part) {
      std::byte* kept = stretches_[index].on_host + at;
      if (upload_) return store_bytes(slot + in_slot, kept, part, store);
      prefault_.before_touching(kept - on_host_, part);
      store_bytes(kept, slot + in_slot, part, Store::streaming);
    });
  }
  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    run_.queue(slot, offset, bytes);
  }

 private:
  bool upload_;
  std::vector<Backup::Stretch> stretches_;
  DeviceRun run_;
  const std::byte* on_host_;
  Prefault prefault_;
};

void move(const std::vector<Hold>& blocks, const Backup& backup, Direction direction) {
  if (blocks.empty()) return;
  if (!blocks.front().books().ordered()) {
    for (const auto& [device, host] : backup.stretches(blocks)) {
      direction == Direction::upload ? host_copy(device.begin, host, device.bytes)
                                     : host_copy(host, device.begin, device.bytes);
    }
    return;
  }
  Context& context = *blocks.front().context();
  StretchPayload payload(context, direction, backup.stretches(blocks), backup.memory());
  stage(context, direction, payload, payload.bytes(), threads_for(payload.bytes()));
}

}  // namespace

void save_contents(const std::vector<Hold>& blocks, const Backup& backup) {
  move(blocks, backup, Direction::download);
}

void restore_contents(const std::vector<Hold>& blocks, const Backup& backup) {
  move(blocks, backup, Direction::upload);
}

void zero_contents(const std::vector<Hold>& blocks) {
  if (blocks.empty() || !blocks.front().books().ordered()) return;  // the host's come as zeros
  Context& context = *blocks.front().context();
  PrivateStream stream(context);
  try {
    for (const auto& [device, host] : stretches_of(blocks)) {
      context.fill_async(device.begin, 0, sizeof(uint32_t), device.bytes / sizeof(uint32_t),
                         stream.handle());
    }
    context.synchronize_stream(stream.handle());
  } catch (...) {
    stream.drain();
    throw;
  }
}

}  // namespace pk

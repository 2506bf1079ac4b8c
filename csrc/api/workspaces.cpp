#include "api/allocation.h"
#include "api/boundary.h"
#include "base/interrupt.h"
#include "workspace/attachments.h"
#include "workspace/footprints.h"

using namespace pk;

namespace {

pk_space arena_space(pk_space space) {
  if (space != PK_DEVICE && space != PK_PINNED) [[unlikely]] {
    fail(PK_ERROR_INVALID_VALUE, "A workspace has only device and pinned memory, not space %d.",
         static_cast<int>(space));
  }
  return space;
}

pk_workspace* create(const pk_workspace_options& options, int device) {
  const auto made =
      outwaiting_copies([&] { return std::make_shared<pk_workspace>(options, device); });
  made->self = made;
  return made.get();
}

// Any other arena would be retired instead.
void await_copies_on_lent_memory(const Workspace& workspace) {
  for (const pk_space space : {PK_DEVICE, PK_PINNED}) {
    if (const Span lent = workspace.lent(space); lent.bytes != 0) await_background(lent, {});
  }
}

}  // namespace

PK_EXPORT pk_status pk_workspace_create(const pk_workspace_options* options, int device,
                                        pk_workspace** out) {
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    *out = create(options != nullptr ? read_argument(options, "options") : pk_workspace_options{},
                  device);
  });
}

PK_EXPORT pk_status pk_workspace_clone(pk_workspace* workspace, pk_workspace** out) {
  return guarded_retrying([&] {
    Workspace& model = required(workspace, "workspace");
    required(out, "out") = nullptr;
    *out = create(model.options_for_clone(), model.device());
  });
}

PK_EXPORT pk_status pk_workspace_destroy(pk_workspace* workspace) {
  return guarded_retrying([&] {
    if (workspace == nullptr) return;
    workspace->close();
    std::exchange(workspace->self, nullptr);
  });
}

PK_EXPORT pk_status pk_workspace_enter(pk_workspace* workspace) {
  return guarded_retrying([&] { enter_and_attach(required(workspace, "workspace")); });
}

PK_EXPORT pk_status pk_workspace_leave(pk_workspace* workspace) {
  const pk_interrupt_check check = exchange_interrupt_check(nullptr);  // the scope must end
  const pk_status status = guarded_once([&] {
    await_copies_on_lent_memory(required(workspace, "workspace"));
    workspace->leave();
  });
  exchange_interrupt_check(check);
  prune_attachments();
  return status;
}

PK_EXPORT pk_status pk_workspace_alloc(pk_workspace* workspace, pk_space space, size_t bytes,
                                       pk_stream stream, void** out) {
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    Workspace& from = required(workspace, "workspace");
    arena_space(space);
    if (bytes == 0) return;
    *out = outwaiting_copies([&] { return from.allocate(space, bytes, stream, false, false); });
  });
}

PK_EXPORT pk_status pk_workspace_try_alloc(pk_workspace* workspace, pk_space space, size_t bytes,
                                           pk_stream stream, void** out) {
  return guarded_once([&]() -> pk_status {
    required(out, "out") = nullptr;
    Workspace& from = required(workspace, "workspace");
    arena_space(space);
    if (bytes != 0) *out = from.allocate(space, bytes, stream, false, true);
    return bytes == 0 || *out != nullptr ? PK_SUCCESS : PK_ERROR_NOT_READY;
  });
}

PK_EXPORT pk_status pk_workspace_expand(pk_workspace* workspace, uint64_t device_bytes,
                                        uint64_t pinned_bytes) {
  return guarded_retrying([&] {
    outwaiting_copies([&] { required(workspace, "workspace").expand(device_bytes, pinned_bytes); });
  });
}

PK_EXPORT pk_status pk_workspace_get_stats(pk_workspace* workspace, pk_workspace_stats* out) {
  return guarded_retrying([&] {
    fill_result(out,
                [&](pk_workspace_stats& stats) { required(workspace, "workspace").fill(stats); });
  });
}

PK_EXPORT pk_status pk_workspace_attach(pk_workspace* workspace) {
  return guarded_retrying([&] { attach(workspace); });
}

PK_EXPORT pk_status pk_workspace_detach(void) { return guarded_retrying(detach); }

PK_EXPORT pk_workspace* pk_workspace_current(void) { return attached_workspace(); }

PK_EXPORT pk_status pk_footprint_set(uint64_t key, pk_space space, uint64_t bytes) {
  return guarded_retrying([&] { set_footprint(key, arena_space(space), bytes); });
}

PK_EXPORT pk_status pk_footprint_set_if_greater(uint64_t key, pk_space space, uint64_t bytes) {
  return guarded_retrying([&] { raise_footprint(key, arena_space(space), bytes); });
}

PK_EXPORT pk_status pk_footprint_get(uint64_t key, pk_space space, uint64_t* out) {
  return guarded_retrying([&] { required(out, "out") = footprint(key, arena_space(space)); });
}

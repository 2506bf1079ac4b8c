#include "workspace/attachments.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace pk {
namespace {

struct Attachment {
  // False for good, once it has been.
  bool holds() {
    if (workspace && workspace->ends() != ends_seen) [[unlikely]] {
      look_again();
    }
    return scope != 0;
  }
  [[gnu::noinline]] void look_again() {
    ends_seen = workspace->ends();
    if (!workspace->is_open(scope)) *this = {.asked = asked};
  }

  std::shared_ptr<pk_workspace> workspace{};  // none if it hides those below, or has ended
  Workspace::ScopeId scope = 0;               // 0 if it has ended
  uint64_t ends_seen = 0;
  bool asked = false;  // it lasts until a detach
};
using Stack = std::vector<Attachment>;

// A thread_local object would be gone for calls from the main thread's exit handlers.
constinit thread_local Stack* stack = nullptr;
constinit pthread_key_t stack_key{};

[[gnu::constructor]] void watch_thread_exits() {
  pthread_key_create(&stack_key, [](void*) { delete std::exchange(stack, nullptr); });
}

Stack& stack_with_room() {
  if (stack == nullptr) {
    stack = new Stack;
    pthread_setspecific(stack_key, stack);
  }
  prune_attachments();
  if (stack->size() == stack->capacity()) stack->reserve(2 * stack->size() + 1);
  return *stack;
}

}  // namespace

pk_workspace* attached_workspace() noexcept {
  if (stack == nullptr) return nullptr;
  for (Attachment& attachment : *stack | std::views::reverse) {
    if (attachment.holds()) return attachment.workspace.get();
  }
  return nullptr;
}

void enter_and_attach(pk_workspace& workspace) {
  Stack& own = stack_with_room();
  const uint64_t ends = workspace.ends();
  own.push_back({workspace.self, workspace.enter(), ends, false});
}

void prune_attachments() noexcept {
  if (stack == nullptr) return;
  for (Attachment& attachment : *stack) attachment.holds();
  std::erase_if(*stack, [](const Attachment& entry) { return entry.scope == 0 && !entry.asked; });
}

void attach(pk_workspace* workspace) {
  Stack& own = stack_with_room();
  if (workspace == nullptr) return own.push_back({.scope = 1, .asked = true});
  const uint64_t ends = workspace->ends();
  own.push_back({workspace->self, workspace->innermost(), ends, true});
}

void detach() {
  if (stack != nullptr) {
    const auto last = std::ranges::find_if(*stack | std::views::reverse, &Attachment::asked);
    if (last != stack->rend()) return void(stack->erase(std::prev(last.base())));
  }
  fail(PK_ERROR_INVALID_VALUE, "This thread has no pk_workspace_attach to undo.");
}

}  // namespace pk

#pragma once

#include <utility>

#include "pool/books/books.h"

namespace pk {

// Keeps a pool from being suspended. Its owner keeps the books alive.
class OpenScope {
 public:
  enum class IfSuspended : bool { refuse, allow };

  OpenScope() = default;
  OpenScope(Books& books, IfSuspended if_suspended) : books_(&books) {
    const auto ledger = books.lock();
    if (if_suspended == IfSuspended::refuse) ledger->gate.require_awake();
    ++ledger->gate.scopes;
  }
  OpenScope(OpenScope&& other) noexcept : books_(std::exchange(other.books_, nullptr)) {}
  OpenScope& operator=(OpenScope&& other) noexcept {
    std::swap(books_, other.books_);
    return *this;
  }
  ~OpenScope() {
    if (books_ != nullptr) --books_->lock()->gate.scopes;
  }

  const Books* books() const { return books_; }
  // Leaves the scope open, for the caller to take off SuspensionGate::scopes later.
  void detach() { books_ = nullptr; }

 private:
  Books* books_ = nullptr;
};

}  // namespace pk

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
    const Guard guard(books.lock());
    if (if_suspended == IfSuspended::refuse) books.require_awake();
    books.open_scope();
  }
  OpenScope(OpenScope&& other) noexcept : books_(std::exchange(other.books_, nullptr)) {}
  OpenScope& operator=(OpenScope&& other) noexcept {
    std::swap(books_, other.books_);
    return *this;
  }
  ~OpenScope() {
    if (books_ == nullptr) return;
    const Guard guard(books_->lock());
    books_->close_scope();
  }

  const Books* books() const { return books_; }
  // Leaves the scope open, for a later Books::close_scope.
  void detach() { books_ = nullptr; }

 private:
  Books* books_ = nullptr;
};

}  // namespace pk

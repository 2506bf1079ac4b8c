#pragma once

#include <span>
#include <string>

#include "pool/books/books.h"

namespace pk {

// Throws an error that says what the pool holds, and what the machine has. `cause` is the backend's
// sentence, if it refused. `other_pools` are those that draw on the same memory.
[[noreturn]] void fail_out_of_memory(Books& books, size_t bytes, const std::string& cause,
                                     std::span<Books* const> other_pools = {});

}  // namespace pk

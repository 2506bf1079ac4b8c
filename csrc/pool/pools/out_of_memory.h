#pragma once

#include <span>
#include <string>

#include "pool/books/books.h"

namespace pk {

// Throws an error that says what the pool holds, and what the machine has. `cause` is the backend's
// sentence, if it refused.
[[noreturn]] void fail_out_of_memory(Books& books, size_t bytes, const std::string& cause,
                                     std::span<Books* const> rivals = {});

}  // namespace pk

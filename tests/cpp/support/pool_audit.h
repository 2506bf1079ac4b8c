// Checks the books of every pool against its blocks. No other thread may be using the pools.
#pragma once

#include <cstdint>

namespace pk::test {

void audit_pools();
// Trims them first, after which no freed block may still be waiting. Gives their live blocks.
int64_t trim_and_audit_pools();

}  // namespace pk::test

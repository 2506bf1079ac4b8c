// Failures of the host, for the whole test program: it replaces operator new, and is linked with
// wrappers around mmap, munmap, mprotect and pthread_create. What sim asks for never fails.
#pragma once

#include <cstdint>

namespace pk::test {

enum class Resource : uint8_t { memory, threads };

// The nth request from now (1: the next) is refused; with `for_good`, so are all after it. An `nth`
// of 0 ends the refusals.
void refuse(Resource resource, uint64_t nth, bool for_good);
// Totals so far.
uint64_t requests_for(Resource resource);
uint64_t refusals_of(Resource resource);

// Sets whether this thread's requests are neither counted nor refused. Returns the earlier setting.
bool shelter_thread(bool sheltered);

int64_t live_allocations();  // from operator new, sim's and the tests' included
int64_t mapped_bytes();      // outside sim

}  // namespace pk::test

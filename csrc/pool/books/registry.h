// Which pool's books have an address. They last while the block there is live.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pk {

class Books;

Books* owner_of(const void* pointer);

// For whole huge pages that nobody else can be given while they are claimed. Finding them takes
// no lock. A null owner ends the claim.
void claim_pages(uintptr_t address, size_t size, Books* owner);

struct Claim {
  Books* owner;
  uintptr_t address;
};

// For any other range. The driver can reissue one behind our back, after a reset or a cudaFree, so
// this may return an earlier claim that is in the way, and claim nothing.
Claim claim_range(uintptr_t address, size_t size, Books& owner);
void unclaim_range(uintptr_t address) noexcept;

}  // namespace pk

// The bytes of a suspended pool's blocks, in ordinary host memory.
#pragma once

#include <memory>
#include <vector>

#include "pool/lifetime/hold.h"

namespace pk {

class Backup {
 public:
  // Blocks that lie close together, and where their bytes are kept.
  struct Stretch {
    Span on_device;
    std::byte* on_host;
  };

  // Room for these, as Hold::all_in gives them. Throws if the host has not that much.
  explicit Backup(const std::vector<Hold>& blocks);
  ~Backup();
  Backup(const Backup&) = delete;
  Backup& operator=(const Backup&) = delete;

  // For all of those blocks, or for some.
  std::vector<Stretch> stretches(const std::vector<Hold>& blocks) const;
  // Gives back the memory of the others.
  void keep_only(const std::vector<Hold>& blocks);

  Span memory() const { return memory_; }

 private:
  std::vector<Stretch> whole_;  // by address on the device
  Span memory_{};
  std::unique_ptr<std::byte[]> small_;  // owns `memory_`, unless that is a mapping of its own
};

// The same stretches, with no place on the host.
std::vector<Backup::Stretch> stretches_of(const std::vector<Hold>& blocks);

}  // namespace pk

// How often each kind of thing has happened, to show that a run has tested what it claims to.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "support/support.h"

namespace pk::test::model {

class Totals {
 public:
  enum Kind : uint8_t {
    steps,
    blocks,
    bytes_checked,
    copies,
    large_transfers,
    background_copies,
    batches,
    hand_overs,
    scopes,
    refusals,
    pages_moved,
    busy_frees,   // these need a GPU
    peer_copies,  // and these, two
    kinds
  };

  // Relaxed, so that it orders no threads and hides no race.
  void add(Kind kind, uint64_t count = 1) {
    counts_[kind].fetch_add(count, std::memory_order_relaxed);
  }

  std::string text() const {
    std::string text;
    for (size_t kind = 0; kind < kinds; ++kind) {
      text += (kind > 0 ? ", " : "") + show(counts_[kind].load()) + " " + kNames[kind];
    }
    return text;
  }

  // The first kind that could have happened and has not, or "".
  std::string missing() const {
    const size_t possible = on_sim() ? kinds : (on_cpu() ? busy_frees : peer_copies);
    for (size_t kind = 0; kind < possible; ++kind) {
      if (counts_[kind] == 0) return kNames[kind];
    }
    return "";
  }

 private:
  static constexpr std::array<const char*, kinds> kNames = {"steps",
                                                            "blocks",
                                                            "bytes checked",
                                                            "copies",
                                                            "pageable transfers of 2 MiB or more",
                                                            "background copies",
                                                            "batches",
                                                            "hand-overs",
                                                            "workspace scopes",
                                                            "requests over a limit",
                                                            "pages moved",
                                                            "frees seen to have work pending",
                                                            "copies between devices"};

  std::array<std::atomic<uint64_t>, kinds> counts_{};
};

}  // namespace pk::test::model

// How to read and write each kind of file system. Pure.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "copy/staging/slots.h"

namespace pk {

inline constexpr size_t kSmallestFilePiece = 256 * KiB;

struct FileAccess {
  size_t piece_bytes;  // of one system call
  bool one_thread;     // so that the calls come strictly in order
  bool mapped;         // if the file can be
  bool reopened;       // for each thread, which so has a descriptor to itself
};

// `type` is statfs's f_type.
inline FileAccess choose_access(uint32_t type, bool writes) {
  constexpr uint32_t kTmpfs = 0x01021994;
  constexpr uint32_t kFuse = 0x65735546;
  // NFS, CIFS, SMB2, Lustre, Ceph, GPFS, BeeGFS, WekaFS, 9P and AFS.
  constexpr std::array<uint32_t, 10> kRemote = {0x6969,     0xFF534D42, 0xFE534D42, 0x0BD00BD0,
                                                0x00C36400, 0x47504653, 0x19830326, 0x18031977,
                                                0x01021997, 0x5346414F};
  // Mounts of object stores refuse writes out of order. They keep a stream for each descriptor, so
  // readers that share one make it seek. On a mount that seeks in 30 ms, eight that shared one were
  // 2 to 4 times slower than a lone reader, and eight with their own 2 to 3 times faster.
  if (type == kFuse) return {kSlotBytes, writes, false, !writes};
  if (std::ranges::count(kRemote, type) != 0) return {kSlotBytes, false, false, false};
  // Writes to one file take turns, and page faults do not. Only on tmpfs is that what limits them.
  if (writes) return {type == kTmpfs ? 1 * MiB : 2 * MiB, false, type == kTmpfs, false};
  return {kSmallestFilePiece, false, false, false};
}

}  // namespace pk

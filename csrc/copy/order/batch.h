// Checked pairs of arrays to copy, with their blocks held.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "copy/layout/indices.h"
#include "copy/layout/layout.h"
#include "copy/layout/view.h"
#include "copy/order/end.h"

namespace pk {

class Batch {
 public:
  // A Layout has room for 64 dimensions, which thousands of pairs could not afford.
  struct Pair {
    End dst;
    End src;
    size_t position;  // among the caller's views
    size_t shape;     // kPlain, or its index in the batch's own table

    bool plain() const { return shape == kPlain; }
    int device() const { return dst.on_device() ? dst.device : src.device; }
    bool has_pageable_end() const { return dst.space == PK_PAGEABLE || src.space == PK_PAGEABLE; }
    bool stays_on(int device) const {
      return (dst.device < 0 || dst.device == device) && (src.device < 0 || src.device == device);
    }
  };

  // Throws for any bad view. Empty pairs are left out.
  Batch(const pk_view* dsts, const pk_view* srcs, size_t count);
  // One pair whose rows go by index. It is not empty, and a table may be.
  Batch(RowPairing pairing, IndexTable dst_rows, IndexTable src_rows);

  // Throws if a destination shares a byte with any other end.
  void require_no_overlap() const;

  // Whether a pair may overwrite its own source, so that it must not be made twice.
  bool copies_in_place() const;

  const std::vector<Pair>& pairs() const { return pairs_; }
  size_t bytes() const { return bytes_; }  // that are written, up to kMaxBytes
  Layout layout(const Pair& pair) const;
  std::vector<const End*> ends() const;
  // The pair that decides where the batch is ordered: the first with an end on a device, if any.
  const Pair& leader() const;

 private:
  static constexpr size_t kPlain = SIZE_MAX;

  struct Shape {
    std::byte* dst;
    const std::byte* src;
    Element to, from;
    size_t first_dim;
    int ndim;
  };

  void add(const pk_view& dst, const pk_view& src, size_t position);
  void add(const Layout& layout, End dst, End src, size_t position);
  End find_end(Span span, const void* anchor, const char* role);

  std::vector<Pair> pairs_;
  std::vector<Shape> shapes_;
  std::vector<Dim> dims_;
  IndexTable dst_rows_, src_rows_;
  bool rows_overlap_ = false;
  size_t bytes_ = 0;
  uintptr_t host_granule_ = UINTPTR_MAX;
  // From the latest foreign end on a device to the end of its allocation.
  uintptr_t known_begin_ = 0;
  uintptr_t known_end_ = 0;
  int known_device_ = -1;
};

}  // namespace pk

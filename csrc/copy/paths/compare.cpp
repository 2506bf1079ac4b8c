#include "copy/paths/compare.h"

#include <array>
#include <cstring>

#include "base/error.h"
#include "copy/layout/view.h"
#include "copy/order/background.h"
#include "copy/paths/calls.h"
#include "copy/paths/device_copy.h"
#include "copy/paths/scratch.h"
#include "copy/paths/strided.h"

namespace pk {
namespace {

[[noreturn]] void fail_unsupported(const char* needed) {
  fail(PK_ERROR_NOT_SUPPORTED, "A comparison needs %s. Copy the array, and compare on the host.",
       needed);
}

void check_request(Element answer, uint32_t outcomes) {
  if (answer.dtype != PK_BOOL)
    fail(PK_ERROR_INVALID_VALUE, "The destination of a comparison must have the type PK_BOOL.");
  if (outcomes >= 2 * PK_OUTCOME_UNORDERED)
    fail(PK_ERROR_INVALID_VALUE, "The bits %#x are not all among pk_outcome.", outcomes);
}

}  // namespace

void compare_view(const pk_view& dst, const pk_view& src, const void* value, uint32_t outcomes,
                  pk_stream stream) {
  const bool any = dst.ndim == 0;
  const Layout elements = make_layout(src, src);
  if (elements.count() != 0 && !is_comparable(elements))
    fail_unsupported("real, aligned elements in the machine's byte order");
  const Layout pairs = any ? elements : make_layout(dst, src);
  const Layout answers = any ? make_layout(dst, dst) : pairs;
  check_request(answers.to, outcomes);
  if (pairs.count() == 0) {
    bool no = false;
    return copy_view(dst, {sizeof(pk_view), &no, nullptr, nullptr, 0, PK_BOOL, 0, 0}, stream,
                     nullptr);
  }
  const End target = find_end(answers.dst_span(), dst.data, "destination");
  const End source = find_end(pairs.src_span(), src.data, "source");
  source.require_no_overrun("source");
  if (target.on_device())
    fail(PK_ERROR_INVALID_VALUE, "The destination of a comparison must be on the host.");
  if (!source.on_device()) fail_unsupported("a source in a GPU's memory");
  const Order order(stream, target, source, {.for_all = true});
  order.require_no_capture();
  if (!order.context().has_kernels()) fail_unsupported("kernels, which this driver cannot load");
  await_background(target.span(), source.span());
  order.follow(std::array{&target, &source});

  const Scratch memory(PK_DEVICE, answers.count(), *order.stream());
  std::byte* packed = memory.data();
  kernels::Comparison job{};
  std::memcpy(&job.value, value, pairs.from.bytes);
  job.outcomes = outcomes;
  job.found = any ? address_of(packed) : 0;
  order.queue([&] {
    if (any) order.context().fill_async(packed, 0, 1, 1, order.handle());
    queue_comparison(order.context(), job, any ? pairs : gather_side(pairs, packed, answers.to),
                     order.handle());
    copy_layout(scatter_side(answers, packed, answers.to), target,
                End(packed, answers.count(), Hold(packed)), order, Pinned::complete);
  });
}

}  // namespace pk

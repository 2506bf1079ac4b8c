// pk_compare. The Python tests check its answers against NumPy's, for every type.
#include "support/array_support.h"

namespace pk::test {
namespace {

constexpr int64_t kValue = 5;

pk_status compare(const Array& dst, const Array& src, uint32_t outcomes = PK_OUTCOME_EQUAL,
                  const void* value = &kValue) {
  const std::array views{dst.view(), src.view()};
  return pk_compare(&views[0], &views[1], value, outcomes, nullptr);
}

TEST(a_comparison_broadcasts_into_a_strided_destination) {
  need_sim();
  const Array src(Memory::device, {kUInt8, {3}});
  src.write(Bytes{4, 5, 6});
  const Array wanted(Memory::heap, {kBool, {3}});
  wanted.write(Bytes{0, 1, 1});
  for (const Memory memory : {Memory::heap, Memory::pinned}) {
    const Array dst(memory, {kBool, {2, 3}, {2, -5}});
    CHECK_OK(compare(dst, src, PK_OUTCOME_EQUAL | PK_OUTCOME_GREATER));
    dst.expect(wanted);
    dst.check();
  }
}

TEST(a_comparison_that_is_refused_writes_nothing) {
  need_sim();
  const Array dst(Memory::heap, {kBool, {3}});
  const Array src(Memory::device, {kInt32, {3}});
  CHECK_INVALID(compare(dst, src, 16));
  CHECK_INVALID(compare(dst, src, PK_OUTCOME_EQUAL, nullptr));
  CHECK_INVALID(compare(dst, Array(Memory::device, {kInt32, {4}})));
  CHECK_INVALID(compare(Array(Memory::heap, {kUInt8, {3}}), src));
  CHECK_INVALID(compare(Array(Memory::device, {kBool, {3}}), src));
  CHECK_STATUS(PK_ERROR_NOT_SUPPORTED, compare(dst, Array(Memory::pinned, {kInt32, {3}})));
  for (const Form& form : {Form{kComplex128, {3}}, {swapped(kInt32), {3}}, {kInt32, {3}, {}, 1}})
    CHECK_STATUS(PK_ERROR_NOT_SUPPORTED, compare(dst, Array(Memory::device, form)));
  dst.check();
}

}  // namespace
}  // namespace pk::test

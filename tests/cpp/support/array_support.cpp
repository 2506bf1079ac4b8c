#include "support/array_support.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "support/convert_support.h"

namespace pk::test {
namespace {

constexpr int64_t kGuard = 64;

std::byte* as_bytes(uint8_t* pointer) { return reinterpret_cast<std::byte*>(pointer); }

}  // namespace

Extents Form::strides() const {
  const auto item = static_cast<int64_t>(element.bytes);
  Extents result(shape.size());
  int64_t dense = 1;
  for (size_t dim = shape.size(); dim-- > 0; dense *= shape[dim]) {
    result[dim] = item * (steps.empty() ? dense : steps[dim]);
  }
  return result;
}

std::ostream& operator<<(std::ostream& out, const Form& form) {
  out << (form.element.swapped ? "swapped " : "") << form.element.bytes << "-byte dtype "
      << form.element.dtype << ", shape";
  for (const int64_t extent : form.shape) out << ' ' << extent;
  out << ", strides";
  for (const int64_t stride : form.strides()) out << ' ' << stride;
  return out << ", skew " << form.skew;
}

Array::Array(Memory memory, const Form& form, int device) {
  set_form(form, kGuard);
  storage_ = std::make_shared<Storage>(memory, static_cast<size_t>(end_ + kGuard), device);
}

void Array::set_form(const Form& form, int64_t base) {
  form_ = form;
  strides_ = form.strides();
  first_ = lowest_ = base + form.skew;
  end_ = lowest_ + static_cast<int64_t>(form.element.bytes);
  for (size_t dim = 0; dim < strides_.size(); ++dim) {
    const int64_t reach = std::max<int64_t>(form.shape[dim] - 1, 0) * strides_[dim];
    first_ -= std::min<int64_t>(reach, 0);
    end_ += std::abs(reach);
  }
}

Array Array::part(const Form& form) const {
  Array other = *this;
  other.set_form(form, lowest_);
  CHECK(other.end_ <= end_);
  return other;
}

pk_view Array::view() const {
  return {sizeof(pk_view),
          block() + first_,
          form_.shape.data(),
          strides_.data(),
          static_cast<int32_t>(strides_.size()),
          form_.element.dtype,
          form_.element.bytes,
          form_.element.swapped};
}

void Array::write(ByteSpan bytes) const {
  CHECK(std::ssize(bytes) <= end_ - lowest_);
  std::ranges::copy(bytes, storage_->model.begin() + lowest_);
  CHECK_OK(pk_memcpy(block() + lowest_, bytes.data(), bytes.size(), PK_STREAM_ANY));
}

void Array::scramble() const {
  Bytes& model = storage_->model;
  randomize(model);
  CHECK_OK(pk_memcpy(block(), model.data(), model.size(), PK_STREAM_ANY));
}

void Array::expect_rows(const Array& src, const Extents& rows, const Extents& own_rows) const {
  Bytes snapshot;
  if (src.storage_ == storage_) snapshot = storage_->model;
  uint8_t* source = snapshot.empty() ? src.storage_->model.data() : snapshot.data();
  const size_t ndim = strides_.size();
  Extents src_strides(ndim - src.strides_.size());
  for (size_t dim = 0; dim < src.strides_.size(); ++dim) {
    src_strides.push_back(src.form_.shape[dim] > 1 ? src.strides_[dim] : 0);
  }
  const auto visit = [&](const auto& self, size_t dim, uint8_t* to, uint8_t* from) -> void {
    if (dim == ndim) {
      if (form_.element == src.form_.element)
        return void(std::memcpy(to, from, form_.element.bytes));
      return cast_one(as_bytes(to), form_.element, as_bytes(from), src.form_.element);
    }
    const bool scatters = dim == 0 && !own_rows.empty();
    for (int64_t i = 0; i < (scatters ? std::ssize(own_rows) : form_.shape[dim]); ++i) {
      const int64_t place = scatters ? (own_rows[i] + form_.shape[0]) % form_.shape[0] : i;
      int64_t index = dim == 0 && !rows.empty() ? rows[static_cast<size_t>(i)] : i;
      if (index < 0) index += src.form_.shape[0];
      self(self, dim + 1, to + place * strides_[dim], from + index * src_strides[dim]);
    }
  };
  visit(visit, 0, storage_->model.data() + first_, source + src.first_);
}

void Array::check(pk_stream stream) const {
  CHECK_BYTES(storage_->buffer.read(stream), storage_->model);
}

Array indices(Memory memory, const Extents& rows, Element element) {
  Bytes bytes(rows.size() * element.bytes);
  for (size_t i = 0; i < rows.size(); ++i) {
    cast_one(as_bytes(&bytes[i * element.bytes]), element,
             reinterpret_cast<const std::byte*>(&rows[i]), kInt64);
  }
  Array array(memory, {element, {std::ssize(rows)}});
  array.write(bytes);
  return array;
}

Extents random_rows(size_t count, int64_t limit) {
  std::mt19937_64 random(count);
  Extents rows(count);
  for (int64_t& row : rows) row = std::uniform_int_distribution(-limit, limit - 1)(random);
  return rows;
}

pk_status copy(const Array& dst, const Array& src, pk_stream stream) {
  const pk_view to = dst.view();
  const pk_view from = src.view();
  return pk_copy(&to, &from, stream, nullptr);
}

pk_status copy_async(const Array& dst, const Array& src, pk_stream stream, pk_transfer** out) {
  const pk_view to = dst.view();
  const pk_view from = src.view();
  return pk_copy_async(&to, &from, stream, out);
}

pk_status gather(const Array& dst, const Array& src, const Array& rows, pk_stream stream) {
  const pk_view to = dst.view();
  const pk_view from = src.view();
  const pk_view picks = rows.view();
  return pk_gather(&to, &from, &picks, stream, nullptr);
}

void check_copy(const Array& dst, const Array& src, pk_stream stream) {
  dst.expect(src);
  CHECK_OK(copy(dst, src, stream));
  dst.check(stream);
}

void check_copy(Memory to, const Form& dst, Memory from, const Form& src) {
  const Note note(name_of(from), " (", src, ") to ", name_of(to), " (", dst, ")");
  check_copy(Array(to, dst), Array(from, src));
}

std::vector<pk_view> views_of(const std::vector<Array>& arrays) {
  std::vector<pk_view> views(arrays.size());
  std::ranges::transform(arrays, views.begin(), &Array::view);
  return views;
}

void Pairs::add(const Array& dst, const Array& src) {
  dsts.push_back(dst);
  srcs.push_back(src);
}

// The pitches differ, so the pieces meet every pair of alignments.
void Pairs::add_pieces(Memory to, Memory from, int64_t count, int64_t bytes, int device) {
  constexpr int64_t kSizes = 17;
  const int64_t dst_pitch = (bytes + kSizes) | 1;
  const int64_t src_pitch = dst_pitch + 2;
  const Array dst(to, {kUInt8, {count * dst_pitch}}, device);
  const Array src(from, {kUInt8, {count * src_pitch + count / 16}}, device);
  for (int64_t i = 0; i < count; ++i) {
    const Element piece = record(static_cast<size_t>(bytes + i % kSizes));
    add(dst.part({piece, {}, {}, i * dst_pitch}),
        src.part({piece, {}, {}, i * src_pitch + i / 16}));
  }
}

pk_status Pairs::copy(pk_stream stream) const {
  return pk_copy_many(views_of(dsts).data(), views_of(srcs).data(), dsts.size(), stream, nullptr);
}

pk_status Pairs::copy_async(pk_stream stream, pk_transfer** out) const {
  return pk_copy_many_async(views_of(dsts).data(), views_of(srcs).data(), dsts.size(), stream, out);
}

void Pairs::expect() const {
  for (size_t i = 0; i < dsts.size(); ++i) dsts[i].expect(srcs[i]);
}

void Pairs::check(pk_stream stream) const {
  std::set<const uint8_t*> seen;
  for (size_t i = 0; i < dsts.size(); ++i) {
    if (!seen.insert(dsts[i].block()).second) continue;
    const Note note("the buffer of destination ", i);
    dsts[i].check(stream);
  }
}

void Pairs::check_copy(pk_stream stream) const {
  expect();
  CHECK_OK(copy(stream));
  check(stream);
}

void with_and_without_kernels(const std::function<void()>& body) {
  body();
  if (!on_sim()) return;
  const Note note("without kernels");
  struct NoKernels {
    NoKernels() { pk_sim_set_kernels(0); }
    ~NoKernels() { pk_sim_set_kernels(1); }
  } const no_kernels;
  body();
}

uint64_t rise_of(pk_sim_counter counter, const std::function<void()>& body) {
  const uint64_t before = pk_sim_count(counter);
  body();
  return pk_sim_count(counter) - before;
}

}  // namespace pk::test

// The flat ABI, in its struct and Raw forms.
#include <algorithm>
#include <cstring>

#include "support/support.h"

namespace pk::test {
namespace {

constexpr std::array kStructCopies = {_HostToHostCopy, _HostToDeviceCopy, _DeviceToHostCopy,
                                      _DeviceToDeviceCopy, _AutoCopy};
constexpr std::array kRawCopies = {_HostToHostCopyRaw, _HostToDeviceCopyRaw, _DeviceToHostCopyRaw,
                                   _DeviceToDeviceCopyRaw, _AutoCopyRaw};
constexpr std::array<std::pair<int32_t, size_t>, 15> kDomainBytes = {{{1, 4},
                                                                      {2, 4},
                                                                      {3, 8},
                                                                      {4, 1},
                                                                      {16, 1},
                                                                      {17, 1},
                                                                      {18, 2},
                                                                      {19, 8},
                                                                      {20, 2},
                                                                      {21, 4},
                                                                      {22, 8},
                                                                      {23, 2},
                                                                      {24, 2},
                                                                      {25, 8},
                                                                      {26, 16}}};
constexpr std::array<int32_t, 6> kBadDomains = {MathDomain_Null, -1, 5, 15, 27, INT32_MAX};

MemoryBuffer flat(const void* pointer, size_t size, int32_t domain = MathDomain_UnsignedChar) {
  return {address(pointer), MemorySpace_Host, domain, static_cast<uint32_t>(size)};
}

int auto_copy(MemoryBuffer dest, MemoryBuffer source) { return _AutoCopy(&dest, &source); }

int free_raw(const void* pointer) { return _FreeRaw(address(pointer), 0, 0, 0); }

void* as_pointer(uintptr_t pointer) { return reinterpret_cast<void*>(pointer); }

void check_usable(uintptr_t pointer, size_t bytes) {
  const Bytes data = random_bytes(bytes);
  CHECK_OK(pk_memcpy(as_pointer(pointer), data.data(), bytes, nullptr));
  CHECK_BYTES(read_bytes(as_pointer(pointer), bytes), data);
}

TEST(every_copy_function_works_in_every_direction_on_interior_pointers) {
  constexpr uint32_t kFloats = 25;
  constexpr size_t kBytes = kFloats * sizeof(float);
  constexpr size_t kStride = kBytes + 3;
  for_each_direction([](Memory to, Memory from) {
    const Buffer dst(to, 2 * kStructCopies.size() * kStride + 1);
    const Buffer src(from, kSmall);
    Bytes expected = dst.initial();
    for (size_t i = 0; i < kStructCopies.size(); ++i) {
      const size_t at = 1 + 2 * i * kStride;
      MemoryBuffer dest = flat(dst.data() + at, kFloats, MathDomain_Float);
      const MemoryBuffer source = flat(src.data() + i, kFloats, MathDomain_Float);
      CHECK_OK(kStructCopies[i](&dest, &source));
      CHECK_EQ(dest.pointer, address(dst.data() + at));
      CHECK_OK(kRawCopies[i](dest.pointer + kStride, source.pointer, kFloats, MemorySpace_Device,
                             MathDomain_Float));
      std::memcpy(&expected[at], &src.initial()[i], kBytes);
      std::memcpy(&expected[at + kStride], &src.initial()[i], kBytes);
    }
    CHECK_BYTES(dst.read(), expected);
    CHECK_BYTES(src.read(), src.initial());
  });
}

TEST(a_copy_ignores_the_memory_space) {
  for (const int32_t space : {0, 1, 2, 3, 6, 16, -7}) {
    const Buffer dst(Memory::device, kSmall);
    const Bytes src = random_bytes(kSmall);
    CHECK_OK(
        _AutoCopyRaw(address(dst.data()), address(src.data()), kSmall, space, MathDomain_Int8));
    CHECK_BYTES(dst.read(), src);
  }
}

TEST(each_domain_has_its_size_in_allocations_and_copies) {
  constexpr uint32_t kCount = 7;
  for (const auto& [domain, item_bytes] : kDomainBytes) {
    const Note note("domain ", domain);
    MemoryBuffer block = flat(nullptr, kCount, domain);
    CHECK_OK(_Alloc(&block));
    CHECK_EQ(info_of(as_pointer(block.pointer)).bytes, kCount * item_bytes);
    const Bytes src = random_bytes(kSmall);
    Bytes dst(kSmall);
    CHECK_OK(auto_copy(block, flat(src.data(), kCount, domain)));
    CHECK_OK(auto_copy(flat(dst.data(), kCount, domain), block));
    Bytes expected(kSmall);
    std::memcpy(expected.data(), src.data(), kCount * item_bytes);
    CHECK_BYTES(dst, expected);
    CHECK_OK(_Free(&block));
  }
}

TEST(a_copy_moves_the_destinations_bytes_and_never_converts) {
  const Bytes doubles = random_bytes(80);
  Bytes floats(80);
  CHECK_OK(auto_copy(flat(floats.data(), 10, MathDomain_Float),
                     flat(doubles.data(), 10, MathDomain_Double)));
  Bytes expected = doubles;
  std::fill(expected.begin() + 40, expected.end(), 0);
  CHECK_BYTES(floats, expected);
}

TEST(size_zero_succeeds_before_any_other_check) {
  MemoryBuffer empty = flat(nullptr, 0, -1);
  for (const auto copy : kStructCopies) CHECK_OK(copy(&empty, &empty));
  for (const auto copy : kRawCopies) CHECK_OK(copy(0, 0, 0, -1, -1));
  for (const auto alloc : {_Alloc, _AllocHost}) {
    empty.pointer = 1;
    CHECK_OK(alloc(&empty));
    CHECK_EQ(empty.pointer, 0);
  }
  for (const auto alloc : {_AllocRaw, _AllocHostRaw}) {
    uintptr_t pointer = 1;
    CHECK_OK(alloc(&pointer, 0, -1, -1));
    CHECK_EQ(pointer, 0);
  }
}

TEST(a_null_or_unknown_domain_is_refused) {
  const Buffer dst(Memory::device, kSmall);
  const Bytes src = random_bytes(kSmall);
  for (const int32_t domain : kBadDomains) {
    const Note note("domain ", domain);
    CHECK_INVALID(auto_copy(flat(dst.data(), 4, domain), flat(src.data(), kSmall)));
    CHECK_INVALID(_AutoCopyRaw(address(dst.data()), address(src.data()), 4, 0, domain));
    for (const auto alloc : {_Alloc, _AllocHost}) {
      MemoryBuffer block = flat(src.data(), 4, domain);
      CHECK_INVALID(alloc(&block));
      CHECK_EQ(block.pointer, 0);
    }
  }
  CHECK_BYTES(dst.read(), dst.initial());
}

TEST(null_arguments_are_refused) {
  Bytes data(8);
  MemoryBuffer valid = flat(data.data(), 8);
  MemoryBuffer null = flat(nullptr, 8);
  for (const auto copy : kStructCopies) {
    CHECK_INVALID(copy(nullptr, &valid));
    CHECK_INVALID(copy(&valid, nullptr));
    CHECK_INVALID(copy(&null, &valid));
    CHECK_INVALID(copy(&valid, &null));
  }
  for (const auto copy : kRawCopies) {
    CHECK_INVALID(copy(0, valid.pointer, 8, 0, MathDomain_Int8));
    CHECK_INVALID(copy(valid.pointer, 0, 8, 0, MathDomain_Int8));
  }
  for (const auto alloc : {_Alloc, _AllocHost}) CHECK_INVALID(alloc(nullptr));
  for (const auto alloc : {_AllocRaw, _AllocHostRaw}) CHECK_INVALID(alloc(nullptr, 1, 0, 1));
  for (const auto free : {_Free, _FreeHost}) CHECK_INVALID(free(nullptr));
  for (const auto get : {_GetDevice, _GetDeviceCount}) CHECK_INVALID(get(nullptr));
}

TEST(a_foreign_source_must_state_enough_bytes_unless_its_domain_is_null) {
  const Buffer dst(Memory::device, kSmall);
  const Bytes src = random_bytes(kSmall);
  CHECK_INVALID(auto_copy(flat(dst.data(), kSmall), flat(src.data(), kSmall - 1)));
  CHECK_BYTES(dst.read(), dst.initial());
  CHECK_OK(auto_copy(flat(dst.data(), kSmall), flat(src.data(), 0, MathDomain_Null)));
  CHECK_BYTES(dst.read(), src);
}

TEST(a_source_in_our_block_is_checked_against_the_block_and_not_its_stated_size) {
  const Buffer src(Memory::device, kSmall);
  Bytes dst(kSmall);
  CHECK_INVALID(auto_copy(flat(dst.data(), kSmall), flat(src.data() + 1, kSmall)));
  CHECK_BYTES(dst, Bytes(kSmall));
  CHECK_OK(auto_copy(flat(dst.data(), kSmall), flat(src.data(), 1)));
  CHECK_BYTES(dst, src.initial());
}

TEST(a_byte_count_does_not_wrap_at_32_bits) {
  const Buffer dst(Memory::device, kSmall);
  const Buffer src(Memory::device, kSmall);
  CHECK_INVALID(
      _AutoCopyRaw(address(dst.data()), address(src.data()), (1U << 29) + 1, 0, MathDomain_Double));
  CHECK_BYTES(dst.read(), dst.initial());
}

TEST(an_allocation_writes_only_the_pointer_and_either_free_takes_it) {
  for (const auto alloc : {_Alloc, _AllocHost}) {
    for (const auto free : {_Free, _FreeHost}) {
      MemoryBuffer block = {0, 99, MathDomain_Float, 250};
      CHECK_OK(alloc(&block));
      CHECK(block.memorySpace == 99 && block.mathDomain == MathDomain_Float && block.size == 250);
      CHECK_EQ(info_of(as_pointer(block.pointer)).space, alloc == _Alloc ? PK_DEVICE : PK_PINNED);
      check_usable(block.pointer, 1000);
      const MemoryBuffer only_pointer = {block.pointer, -1, -1, 0};
      CHECK_OK(free(&only_pointer));
      CHECK_INVALID(pk_free(as_pointer(block.pointer), nullptr));
    }
  }
}

TEST(the_raw_forms_allocate_and_free) {
  for (const auto alloc : {_AllocRaw, _AllocHostRaw}) {
    for (const auto free : {_FreeRaw, _FreeHostRaw}) {
      uintptr_t pointer = 0;
      CHECK_OK(alloc(&pointer, 125, MemorySpace_Null, MathDomain_Double));
      CHECK_EQ(info_of(as_pointer(pointer)).space, alloc == _AllocRaw ? PK_DEVICE : PK_PINNED);
      check_usable(pointer, 1000);
      CHECK_INVALID(free(pointer + 8, 124, 0, MathDomain_Double));
      CHECK_OK(free(pointer, 0, 0, 0));
      CHECK_INVALID(free(pointer, 0, 0, 0));
      CHECK_OK(free(0, 1, -1, -1));
    }
  }
}

TEST(a_pointer_from_either_api_is_freed_by_the_other) {
  for (const pk_space space : kEverySpace) CHECK_OK(free_raw(allocate(space, kSmall)));
  MemoryBuffer block = flat(nullptr, kSmall);
  CHECK_OK(_Alloc(&block));
  CHECK_OK(pk_free(as_pointer(block.pointer), nullptr));
}

TEST(freeing_heap_memory_is_refused) {
  const Bytes heap(kSmall);
  CHECK_INVALID(free_raw(heap.data()));
}

TEST(the_drivers_own_allocations_can_be_copied_and_freed) {
  need_sim();
  for (void* foreign : {pk_sim_alloc_device(0, kLarge), pk_sim_alloc_pinned(kLarge)}) {
    check_usable(address(foreign), kLarge);
    CHECK_OK(free_raw(foreign));
    CHECK_EQ(pk_sim_free(foreign), PK_ERROR_INVALID_VALUE);
  }
}

TEST(a_failed_allocation_gives_pointer_zero) {
  need_sim();
  MemoryBuffer block = {1, 0, MathDomain_Complex128, UINT32_MAX};
  CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, _Alloc(&block));
  CHECK_EQ(block.pointer, 0);
}

TEST(a_free_waits_for_every_stream_of_the_blocks_device) {
  need_sim();
  uint8_t* block = allocate(PK_DEVICE, kSmall, PK_STREAM_ANY, 1);
  const ForeignStream stream(Blocking::no, 1);
  queue_fill(block, kSmall, stream);
  const Stall other_device(nullptr);
  CHECK_OK(free_raw(block));
  CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
}

TEST(a_pinned_free_waits_for_every_device) {
  need_sim();
  uint8_t* block = allocate(PK_PINNED, kSmall);
  const ForeignStream first(Blocking::no, 0);
  const ForeignStream second(Blocking::no, 1);
  queue_fill(block, kSmall, first);
  queue_fill(block, kSmall, second);
  CHECK_OK(free_raw(block));
  CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
}

TEST(a_copy_follows_blocking_streams_and_passes_non_blocking_ones) {
  need_sim();
  const ForeignStream blocking(Blocking::yes);
  const ForeignStream non_blocking;
  for_each_direction([&](Memory to, Memory from) {
    if (from != Memory::pinned && from != Memory::device) return;
    for (const size_t bytes : {kSmall, kLarge}) {
      const Buffer dst(to, bytes);
      const Buffer src(from, bytes);
      const Stall stall(non_blocking);
      const Bytes written = queue_fill(src.data(), bytes, blocking);
      CHECK_OK(auto_copy(flat(dst.data(), bytes), flat(src.data(), bytes)));
      CHECK_BYTES(dst.read(nullptr), written);
    }
  });
}

TEST(thread_synchronize_waits_for_non_blocking_streams_too) {
  CHECK_OK(_ThreadSynchronize());
  const OwnStream stream;
  const Buffer dst(Memory::pinned, kLarge);
  const Buffer src(Memory::device, kLarge);
  CHECK_OK(pk_memcpy_async(dst.data(), src.data(), kLarge, stream));
  CHECK_OK(_ThreadSynchronize());
  CHECK_BYTES(dst.read(), src.initial());
}

TEST(the_current_device_is_shared_with_the_native_api_and_must_exist) {
  int count = 0;
  int device = -1;
  CHECK_OK(_GetDeviceCount(&count));
  CHECK(count >= 1);
  CHECK_OK(_SetDevice(count - 1));
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, _SetDevice(count));
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, _SetDevice(-2));
  CHECK_OK(pk_get_device(&device));
  CHECK_EQ(device, count - 1);
  MemoryBuffer block = flat(nullptr, kSmall);
  CHECK_OK(_Alloc(&block));
  CHECK_OK(pk_set_device(0));
  CHECK_OK(_GetDevice(&device));
  CHECK_EQ(device, 0);
  CHECK_EQ(info_of(as_pointer(block.pointer)).device, count - 1);
  CHECK_OK(_Free(&block));
}

}  // namespace
}  // namespace pk::test

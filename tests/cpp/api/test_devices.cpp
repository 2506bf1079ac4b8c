// Versions, errors, devices, and work that spans two of them.
#include "support/support.h"

namespace pk::test {
namespace {

TEST(the_library_has_its_headers_abi_version) { CHECK_EQ(pk_abi_version(), PK_ABI_VERSION); }

TEST(each_thread_keeps_its_own_last_error_until_its_next_failure) {
  CHECK_INVALID(pk_device_count(nullptr));
  const std::string mine = pk_last_error();
  run_threads(1, [](int) {
    CHECK_EQ(std::string(pk_last_error()), "");
    CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_set_device(1000));
  });
  CHECK_OK(pk_synchronize(-1));
  CHECK_EQ(pk_last_error(), mine);
}

TEST(null_arguments_are_refused) {
  CHECK_INVALID(pk_backend(nullptr));
  for (const auto get : {pk_thread_count, pk_device_count, pk_get_device})
    CHECK_INVALID(get(nullptr));
  CHECK_INVALID(pk_available_host_memory(nullptr));
  CHECK_INVALID(pk_get_device_info(0, nullptr));
  CHECK_INVALID(pk_stream_create(0, nullptr));
  CHECK_INVALID(pk_stream_device(nullptr, nullptr));
  CHECK_EQ(pk_transfer_query(nullptr), PK_ERROR_INVALID_VALUE);
  CHECK_EQ(pk_transfer_wait(nullptr, nullptr), PK_ERROR_INVALID_VALUE);
  pk_transfer_destroy(nullptr);
}

TEST(a_device_that_does_not_exist_is_refused) {
  int count = 0;
  CHECK_OK(pk_device_count(&count));
  for (const int device : {count, -2, INT32_MAX, INT32_MIN}) {
    pk_stream stream = nullptr;
    pk_device_info info{};
    info.struct_size = sizeof info;
    CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_set_device(device));
    CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_synchronize(device));
    CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_stream_create(device, &stream));
    CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_get_device_info(device, &info));
  }
}

TEST(minus_one_is_the_current_device_even_for_set_device) {
  int device = -1;
  CHECK_OK(pk_set_device(-1));
  CHECK_OK(pk_get_device(&device));
  CHECK_EQ(device, 0);
}

TEST(a_device_describes_itself) {
  pk_device_info info{};
  CHECK_INVALID(pk_get_device_info(-1, &info));
  info.struct_size = sizeof info;
  CHECK_OK(pk_get_device_info(-1, &info));
  CHECK(info.name[0] != '\0');
  CHECK(info.free_bytes > 0 && info.free_bytes <= info.total_bytes);
  CHECK_EQ(info.pci_bus_id[0] == '\0', on_cpu());
  CHECK_EQ(info.driver_version == 0, on_cpu());
}

TEST(the_current_device_is_per_thread_and_no_other_call_changes_it) {
  need_sim();
  int device = -1;
  CHECK_OK(pk_set_device(1));
  run_threads(1, [&](int) { CHECK_OK(pk_get_device(&device)); });
  CHECK_EQ(device, 0);
  const Buffer elsewhere(Memory::device, kLarge, 0);
  CHECK_BYTES(elsewhere.read(OwnStream(0)), elsewhere.initial());
  CHECK_OK(pk_get_device(&device));
  CHECK_EQ(device, 1);
}

TEST(a_null_pool_is_that_of_the_streams_device) {
  need_sim();
  const OwnStream ours(1);
  const ForeignStream foreign(Blocking::no, 1);
  for (pk_stream stream : std::array<pk_stream, 3>{ours, foreign, nullptr}) {
    int device = -1;
    void* block = nullptr;
    CHECK_OK(pk_stream_device(stream, &device));
    CHECK_EQ(device, stream != nullptr ? 1 : 0);
    CHECK_OK(pk_alloc(nullptr, kSmall, stream, &block));
    CHECK_EQ(info_of(block).device, device);
    CHECK_OK(pk_free(block, stream));
  }
}

TEST(a_default_stream_is_the_one_on_the_memorys_device) {
  need_sim();
  for (pk_stream stream : {pk_stream{}, kPerThread}) {
    for (const size_t bytes : {kSmall, kLarge}) {
      const Buffer src(Memory::device, bytes, 1);
      CHECK_OK(pk_set_device(1));
      const Bytes written = queue_fill(src.data(), bytes, stream);
      CHECK_OK(pk_set_device(0));
      CHECK_BYTES(src.read(stream), written);
    }
  }
}

TEST(a_legacy_copy_between_devices_is_ordered_on_both) {
  need_sim();
  const Buffer dst(Memory::device, kSmall, 1);
  const Buffer src(Memory::device, kSmall, 0);
  const Bytes written = queue_fill(src.data(), kSmall, nullptr);
  CHECK_OK(pk_memcpy(dst.data(), src.data(), kSmall, nullptr));
  queue_fill(src.data(), kSmall, nullptr);
  CHECK_OK(pk_synchronize(0));
  CHECK_BYTES(dst.read(), written);
}

TEST(a_stream_of_one_device_orders_copies_and_fills_on_another) {
  need_sim();
  const OwnStream stream(0);
  for (const size_t bytes : {kSmall, kLarge}) {
    const Buffer dst(Memory::device, bytes, 1);
    const Buffer src(Memory::device, bytes, 0);
    const Bytes written = queue_fill(src.data(), bytes, stream);
    CHECK_OK(pk_memcpy(dst.data(), src.data(), bytes, stream));
    CHECK_BYTES(dst.read(stream), written);
    CHECK_OK(pk_memcpy(dst.data(), src.initial().data(), bytes, stream));
    CHECK_BYTES(dst.read(stream), src.initial());
    CHECK_OK(fill_bytes(dst.data(), 9, bytes, stream));
    CHECK_BYTES(dst.read(stream), Bytes(bytes, 9));
  }
}

TEST(a_stream_can_wait_for_one_on_another_device) {
  need_sim();
  const OwnStream first(0);
  const OwnStream second(1);
  const Buffer shared(Memory::pinned, kSmall);
  const Bytes written = queue_fill(shared.data(), kSmall, second);
  CHECK_OK(pk_stream_wait(first, second, -1));
  CHECK_OK(pk_stream_synchronize(first));
  CHECK_BYTES(shared.read(), written);
}

}  // namespace
}  // namespace pk::test

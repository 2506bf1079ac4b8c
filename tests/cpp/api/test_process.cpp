// Settings, fork and exit.
#include <atomic>
#include <cstdlib>
#include <memory>

#include "support/support.h"

namespace pk::test {
namespace {

#ifdef __SANITIZE_THREAD__
// ThreadSanitizer cannot start threads in the child of a process that has some.
constexpr size_t kChildBytes = kSmall;
#else
constexpr size_t kChildBytes = kLarge;
#endif

void check_host_work() {
  const Buffer dst(Memory::pageable, kChildBytes);
  const Buffer src(Memory::heap, kChildBytes);
  CHECK_OK(pk_memcpy(dst.data(), src.data(), kChildBytes, nullptr));
  CHECK_BYTES(dst.read(), src.initial());
  CHECK_OK(fill_bytes(dst.data(), 1, kChildBytes, nullptr));
  CHECK_BYTES(dst.read(), Bytes(kChildBytes, 1));
  CHECK_OK(pk_pool_trim(pool_of(PK_PAGEABLE)));
}

TEST(an_unknown_backend_is_an_error_that_names_the_setting) {
  in_fresh_process({"PYKERNELS_BACKEND=opencl"}, [] {
    const char* name = nullptr;
    void* block = nullptr;
    CHECK_INVALID(pk_backend(&name));
    CHECK_INVALID(pk_alloc(nullptr, kSmall, nullptr, &block));
    CHECK(last_error_mentions("PYKERNELS_BACKEND") && last_error_mentions("opencl"));
  });
}

TEST(the_cpu_backend_can_be_chosen_anywhere_and_shows_one_device) {
  in_fresh_process({"PYKERNELS_BACKEND=cpu"}, [] {
    int count = 0;
    CHECK(on_cpu());
    CHECK_OK(pk_device_count(&count));
    CHECK_EQ(count, 1);
  });
}

TEST(without_a_visible_gpu_auto_takes_the_cpu_and_cuda_is_an_error) {
  in_fresh_process({"PYKERNELS_BACKEND=auto", "CUDA_VISIBLE_DEVICES="}, [] { CHECK(on_cpu()); });
  in_fresh_process({"PYKERNELS_BACKEND=cuda", "CUDA_VISIBLE_DEVICES="}, [] {
    const char* name = nullptr;
    CHECK_STATUS(PK_ERROR_NO_DEVICE, pk_backend(&name));
  });
}

TEST(a_child_can_drop_what_it_inherited_and_do_host_work) {
  const OwnStream stream;
  const Buffer device(Memory::device, kLarge);
  const Buffer pinned(Memory::pinned, kSmall);
  const Buffer pageable(Memory::pageable, kSmall);
  uint8_t* flat = allocate(PK_DEVICE, kSmall);
  CHECK_OK(pk_memcpy_async(device.data(), pinned.data(), kSmall, stream));
  in_forked_child([&] {
    CHECK_BYTES(read_bytes(pageable.data(), kSmall), pageable.initial());
    for (const Buffer* buffer : {&device, &pinned, &pageable})
      CHECK_OK(pk_free(buffer->data(), stream));
    CHECK_OK(_FreeRaw(address(flat), 0, 0, 0));
    CHECK_OK(pk_stream_destroy(stream));
    check_host_work();
  });
  CHECK_BYTES(read_bytes(device.data(), kSmall, stream), pinned.initial());
  CHECK_OK(pk_free(flat, nullptr));
}

TEST(gpu_work_in_a_child_gives_an_error_that_names_the_fork) {
  need_gpu();
  const Buffer device(Memory::device, kLarge);
  pk_pool* pinned_pool = pool_of(PK_PINNED);
  in_forked_child([&] {
    Bytes host(kLarge);
    void* block = nullptr;
    pk_stream stream = nullptr;
    MemoryBuffer flat = {0, 0, MathDomain_Int, 1};
    const std::vector<std::function<pk_status()>> calls = {
        [&] { return pk_alloc(nullptr, kSmall, nullptr, &block); },
        [&] { return pk_alloc(pinned_pool, kSmall, nullptr, &block); },
        [&] { return _Alloc(&flat); },
        [&] { return pk_memcpy(host.data(), device.data(), kSmall, nullptr); },
        [&] { return pk_memcpy(device.data(), host.data(), kLarge, nullptr); },
        [&] { return pk_stream_create(0, &stream); },
        _ThreadSynchronize};
    for (const auto& call : calls) {
      const Note note("call ", &call - calls.data());
      CHECK_STATUS(PK_ERROR_FORKED, call());
      CHECK(last_error_mentions("fork"));
    }
  });
  CHECK_BYTES(device.read(), device.initial());
}

TEST(on_the_cpu_a_child_has_its_own_copy_of_device_memory) {
  if (!on_cpu()) SKIP("needs the cpu backend");
  const Buffer device(Memory::device, kChildBytes);
  in_forked_child([&] {
    CHECK_BYTES(device.read(), device.initial());
    const Buffer other(Memory::device, kChildBytes);
    CHECK_OK(pk_memcpy(device.data(), other.data(), kChildBytes, OwnStream()));
    CHECK_BYTES(device.read(), other.initial());
  });
  CHECK_BYTES(device.read(), device.initial());
}

TEST(a_child_forked_before_any_use_has_the_device) {
  in_fresh_process({}, [] {
    in_forked_child([] {
      const Buffer device(Memory::device, kChildBytes);
      CHECK_BYTES(device.read(), device.initial());
    });
  });
}

TEST(a_child_forked_in_the_middle_of_other_threads_copies_does_not_hang) {
  if (kSanitized) SKIP("a sanitizer's own locks can be left held by a fork");
  constexpr int kForks = 10;
  in_fresh_process({kFourThreads}, [] {
    const Buffer device(Memory::device, kLarge);
    std::atomic<bool> forking = true;
    run_threads(3, [&](int index) {
      if (index == 0) {
        const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> stop(
            &forking, [](auto* flag) { *flag = false; });
        for (int i = 0; i < kForks; ++i) in_forked_child(check_host_work);
      }
      while (forking) {
        if (index == 1) CHECK_BYTES(device.read(), device.initial());
        CHECK_OK(pk_free(allocate(PK_PAGEABLE, kSmall), nullptr));
      }
    });
  });
}

TEST(a_process_exits_quietly_with_live_blocks_streams_and_queued_work) {
  in_fresh_process({kFourThreads}, [] {
    const OwnStream stream;
    const Buffer device(Memory::device, kLarge);
    const Buffer pinned(Memory::pinned, kLarge);
    pk_block* hold = nullptr;
    CHECK_OK(pk_hold(device.data(), &hold));
    if (on_sim()) pk_sim_stall(stream);
    CHECK_OK(pk_memcpy_async(device.data(), pinned.data(), kLarge, stream));
    CHECK_OK(pk_free(pinned.data(), stream));
    std::exit(EXIT_SUCCESS);
  });
}

TEST(blocks_can_be_freed_by_exit_handlers_older_than_the_librarys_state) {
  in_fresh_process({}, [] {
    static std::array<void*, 2> blocks{};
    CHECK_EQ(std::atexit([] {
               if (pk_free(blocks[0], nullptr) != 0 || _FreeRaw(address(blocks[1]), 0, 0, 0) != 0)
                 std::_Exit(EXIT_FAILURE);
             }),
             0);
    blocks = {allocate(PK_DEVICE, kSmall), allocate(PK_PINNED, kSmall)};
  });
}

}  // namespace
}  // namespace pk::test

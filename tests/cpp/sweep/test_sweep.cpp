// The fault sweep over devices, streams, the flat ABI and first uses, and its guard.
#include <sys/mman.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "pool/books/trace.h"
#include "support/array_support.h"
#include "support/pool_support.h"
#include "support/workspace_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

std::string contents_of(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

// Outside comments, a name before a parenthesis is a function's if it has a public prefix.
std::set<std::string> declared_functions(const std::string& header) {
  const std::string text = contents_of(PUBLIC_INCLUDE "/" + header);
  std::set<std::string> functions;
  std::string word;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.compare(at, 2, "/*") == 0) at = text.find("*/", at);
    if (text[at] == '(' && (word.starts_with("pk_") || word.starts_with('_')))
      functions.insert(word);
    word = std::isalnum(text[at]) != 0 || text[at] == '_' ? word + text[at] : "";
  }
  return functions;
}

TEST(every_public_function_is_in_a_sweep) {
  need_sim();
  in_fresh_process({kFourThreads}, [] {
    std::set<std::string> declared = declared_functions("pykernels.h");
    declared.merge(declared_functions("pykernels/flat.h"));
    std::string missing;
    for (const std::string& function : swept_functions()) CHECK_EQ(declared.erase(function), 1);
    for (const std::string& function : declared) missing += " " + function;
    CHECK_EQ(missing, "");
  });
}

SWEEP(questions_about_the_machine) {
  sweep([] {
    attempt([] { return CALL(pk_abi_version) == PK_ABI_VERSION ? PK_SUCCESS : PK_ERROR_UNKNOWN; });
    attempt([] { return CALL(pk_last_error) != nullptr ? PK_SUCCESS : PK_ERROR_UNKNOWN; });
    attempt([] {
      CALL(pk_last_error_kind);
      return CALL(pk_last_error_device) >= -1 ? PK_SUCCESS : PK_ERROR_UNKNOWN;
    });
    attempt([] {
      return CALL(pk_set_interrupt_check, nullptr) == nullptr ? PK_SUCCESS : PK_ERROR_UNKNOWN;
    });
    TRY(pk_warm_up, 0);
    const char* name = nullptr;
    TRY(pk_backend, &name);
    CHECK_EQ(std::string(name), "sim");
    uint64_t available = 0;
    TRY(pk_available_host_memory, &available);
    CHECK(available > 0);
    std::array<int, 5> answers{};
    TRY(pk_thread_count, &answers[0]);
    TRY(pk_device_count, &answers[1]);
    TRY(_GetDeviceCount, &answers[2]);
    TRY(pk_set_device, 1);
    TRY(_GetDevice, &answers[3]);
    TRY(_SetDevice, 0);
    TRY(pk_get_device, &answers[4]);
    CHECK(answers == std::array{4, 2, 2, 1, 0});
    pk_device_info info{};
    info.struct_size = sizeof info;
    TRY(pk_get_device_info, 1, &info);
    uint64_t bytes = 0;
    TRY(pk_parse_size, "50%", PK_DEVICE, 1, &bytes);
    CHECK_EQ(bytes, info.total_bytes / 2);
    TRY(pk_parse_size, "50%", PK_PINNED, -1, &bytes);
    CHECK(bytes != 0);
  });
}

SWEEP(streams_are_made_ordered_awaited_and_dropped) {
  const Buffer buffer(Memory::device, kSmall);
  const ForeignStream foreign;
  sweep([&] {
    pk_stream own = nullptr;
    TRY(pk_stream_create, 1, &own);
    TRY(pk_stream_register, foreign);
    int device = -1;
    TRY(pk_stream_device, own, &device);
    CHECK_EQ(device, 1);
    Bytes expected = queue_fill(buffer.data(), kSmall, foreign);
    TRY(pk_stream_wait, own, foreign, -1);
    TRY(pk_stream_synchronize, own);
    CHECK_BYTES(peek(buffer.data(), kSmall), expected);
    expected = queue_fill(buffer.data(), kSmall, foreign);
    TRY(pk_stream_unregister, foreign);
    TRY(pk_stream_destroy, own);
    TRY(pk_synchronize, 0);
    CHECK_BYTES(peek(buffer.data(), kSmall), expected);
    CHECK_INVALID(pk_stream_unregister(foreign));
  });
}

SWEEP(flat_calls_on_structs) {
  const Buffer keeps_the_pool_warm(Memory::pinned, kSmall);
  sweep([] {
    const Bytes data = random_bytes(kSmall);
    Bytes back(kSmall);
    const auto over = [](const void* pointer) {
      return MemoryBuffer{address(pointer), MemorySpace_Host, MathDomain_UnsignedChar, kSmall};
    };
    const MemoryBuffer source = over(data.data());
    MemoryBuffer result = over(back.data());
    MemoryBuffer pinned = over(nullptr);
    MemoryBuffer device = over(nullptr);
    MemoryBuffer foreign = over(pk_sim_alloc_device(0, kSmall));
    attempt([&] { return CALL(_Alloc, &device); }, [&] { CHECK_EQ(device.pointer, 0); });
    TRY(_AllocHost, &pinned);
    TRY(_HostToHostCopy, &pinned, &source);
    TRY(_HostToDeviceCopy, &device, &pinned);
    TRY(_DeviceToDeviceCopy, &foreign, &device);
    TRY(_DeviceToHostCopy, &pinned, &foreign);
    TRY(_AutoCopy, &result, &pinned);
    TRY(_ThreadSynchronize);
    CHECK_BYTES(back, data);
    queue_fill(reinterpret_cast<void*>(device.pointer), kSmall, nullptr);
    TRY(_Free, &device);
    TRY(_Free, &foreign);
    TRY(_FreeHost, &pinned);
  });
}

SWEEP(flat_calls_on_plain_arguments) {
  const Buffer keeps_the_pool_warm(Memory::pinned, kSmall);
  sweep([] {
    constexpr int32_t kSpace = MemorySpace_Device;
    constexpr int32_t kDomain = MathDomain_UnsignedChar;
    const Bytes data = random_bytes(kSmall);
    Bytes back(kSmall);
    uintptr_t pinned = 0;
    uintptr_t device = 0;
    TRY(_AllocRaw, &device, 2 * kSmall, kSpace, kDomain);
    TRY(_AllocHostRaw, &pinned, kSmall, kSpace, kDomain);
    TRY(_HostToDeviceCopyRaw, device, address(data.data()), kSmall, kSpace, kDomain);
    TRY(_DeviceToDeviceCopyRaw, device + kSmall, device, kSmall, kSpace, kDomain);
    TRY(_AutoCopyRaw, device, device + kSmall, kSmall, kSpace, kDomain);
    TRY(_DeviceToHostCopyRaw, pinned, device, kSmall, kSpace, kDomain);
    TRY(_HostToHostCopyRaw, address(back.data()), pinned, kSmall, kSpace, kDomain);
    CHECK_BYTES(back, data);
    TRY(_FreeRaw, device, 0, kSpace, kDomain);
    TRY(_FreeHostRaw, pinned, 0, kSpace, kDomain);
  });
}

void share_a_block(pk_space space) {
  void* block = nullptr;
  void* opened = nullptr;
  pk_share_handle handle{};
  TRY(pk_alloc_shareable, space, -1, kSmall, nullptr, &block);
  const Bytes data = random_bytes(kSmall);
  CHECK_OK(pk_memcpy(block, data.data(), kSmall, nullptr));
  TRY(pk_share, block, &handle);
  TRY(pk_open_shared, &handle, nullptr, &opened);
  TRY(pk_free, block, nullptr);
  CHECK_BYTES(read_bytes(opened, kSmall), data);
  TRY(pk_free, opened, nullptr);
}

SWEEP(blocks_are_shared_and_opened) {
  for_each_space(kEverySpace, [](pk_space space) { sweep([&] { share_a_block(space); }); });
}

TEST(the_first_shared_block) {
  sweep_first_use({}, [] { share_a_block(PK_PAGEABLE); });
}

TEST(the_first_allocation_with_settings_and_a_trace_records_each_block_once) {
  sweep_first_use({"PYKERNELS_DEVICE_INITIAL=2 MiB", "PYKERNELS_DEVICE_LIMIT=1%"}, [] {
    const std::string path = "/proc/self/fd/" + show(memfd_create("trace", 0));
    setenv("PYKERNELS_TRACE", path.c_str(), 1);
    const ForeignStream stream;
    void* block = nullptr;
    TRY(pk_alloc, nullptr, kSmall, stream, &block);
    TRY(pk_free, block, stream);
    Trace::find()->stop_buffering();
    CHECK_EQ(contents_of(path),
             "op,id,bytes,space,device\n"
             "alloc,1,1000,device,0\nfree,1,1000,device,0\n");
  });
}

TEST(the_first_workspace) {
  sweep_first_use({}, [] {
    pk_workspace_options options = workspace_options(kKiB, 0);
    options.keyed = 1;
    pk_workspace* workspace = nullptr;
    void* block = nullptr;
    TRY(pk_workspace_create, &options, -1, &workspace);
    TRY(pk_workspace_enter, workspace);
    TRY(pk_alloc, nullptr, kSmall, nullptr, &block);
    TRY(pk_workspace_leave, workspace);
    TRY(pk_workspace_destroy, workspace);
  });
}

// It starts a runner, which starts the workers.
TEST(the_first_background_copy) {
  constexpr int64_t kThreaded = 2 * kMiB;
  const Bytes data = random_bytes(kThreaded);
  sweep_first_use({kFourThreads}, [&] {
    Bytes copied(kThreaded);
    const pk_view dst = byte_view(copied.data(), kThreaded);
    const pk_view src = byte_view(data.data(), kThreaded);
    attempt([&] {
      OwnTransfer transfer;
      const pk_status status = CALL(pk_copy_async, &dst, &src, nullptr, transfer.out());
      return status != PK_SUCCESS ? status : CALL(pk_transfer_wait, transfer, PK_STREAM_ANY);
    });
    CHECK_BYTES(copied, data);
  });
}

}  // namespace
}  // namespace pk::test

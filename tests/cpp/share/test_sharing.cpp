// Shareable blocks. tests/python/buffer/test_sharing.py has the cases that need a second program.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/host_memory.h"
#include "share/share_handle.h"
#include "support/mutator.h"
#include "support/pool_support.h"

using namespace pk::test;

namespace {

uint8_t* shareable(pk_space space, size_t bytes, pk_stream stream = nullptr, int device = -1) {
  void* block = nullptr;
  CHECK_OK(pk_alloc_shareable(space, device, bytes, stream, &block));
  return static_cast<uint8_t*>(block);
}

pk_share_handle handle_of(const void* pointer) {
  pk_share_handle handle{};
  CHECK_OK(pk_share(pointer, &handle));
  return handle;
}

uint8_t* open(const pk_share_handle& handle) {
  void* block = nullptr;
  CHECK_OK(pk_open_shared(&handle, nullptr, &block));
  return static_cast<uint8_t*>(block);
}

pk_status opening_status(const pk_share_handle& handle) {
  void* block = nullptr;
  const pk_status status = pk_open_shared(&handle, nullptr, &block);
  pk_free(block, nullptr);
  return status;
}

ptrdiff_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

bool same_bytes(const pk_share_handle& a, const pk_share_handle& b) {
  return std::ranges::equal(a.bytes, b.bytes);
}

}  // namespace

TEST(an_opened_block_shows_the_same_bytes_and_outlives_the_first) {
  for_each_space(kEverySpace, [](pk_space space) {
    for (const size_t bytes : {size_t{64}, 16 * kKiB + 1, 4 * kMiB}) {
      uint8_t* first = shareable(space, bytes);
      const pk_share_handle handle = handle_of(first + bytes - 1);
      uint8_t* second = open(handle);
      CHECK(second != first && info_of(second).bytes == bytes && info_of(second).space == space);
      const Bytes data = random_bytes(bytes);
      CHECK_OK(pk_memcpy(first, data.data(), bytes, PK_STREAM_ANY));
      CHECK_OK(pk_free(first, nullptr));
      CHECK_INVALID(opening_status(handle));
      CHECK(last_error_mentions("stale"));
      uint8_t* third = open(handle_of(second));
      CHECK_OK(pk_free(second, nullptr));
      CHECK_OK(pk_synchronize(-1));
      CHECK_BYTES(read_bytes(third, bytes), data);
      CHECK_OK(pk_free(third, nullptr));
    }
  });
}

TEST(sharing_waits_for_pending_work_and_so_does_the_release) {
  need_sim();
  const OwnStream stream(1);
  uint8_t* block = shareable(PK_DEVICE, kSmall, stream);
  const Bytes expected = queue_fill(block, kSmall, stream);
  uint8_t* opened = open(handle_of(block));
  CHECK_EQ(info_of(opened).device, 1);
  CHECK_BYTES(peek(opened, kSmall), expected);
  const uint64_t before = pk_sim_count(PK_SIM_DEVICE_BYTES);
  {
    const Stall stall(stream);
    queue_fill(block, kSmall, stream);
    CHECK_OK(pk_free(block, stream));
    CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), before);
  }
  CHECK_OK(pk_synchronize(1));
  CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), before - kSmall);
  CHECK_OK(pk_free(opened, nullptr));
}

TEST(freed_blocks_leave_no_files_open) {
  const auto round = [](pk_space space) {
    uint8_t* block = shareable(space, kSmall);
    CHECK_OK(opening_status(handle_of(block)));
    CHECK_OK(pk_free(block, nullptr));
    CHECK_OK(pk_synchronize(-1));
  };
  for_each_space(kEverySpace, round);
  const ptrdiff_t before = open_files();
  for (int i = 0; i < 8; ++i) for_each_space(kEverySpace, round);
  await([&] { return pk_synchronize(-1) == PK_SUCCESS && open_files() <= before; });
}

TEST(threads_open_one_handle_at_once) {
  uint8_t* block = shareable(PK_PAGEABLE, 8);
  const pk_share_handle handle = handle_of(block);
  run_threads(8, [&](int thread) {
    uint8_t* opened = open(handle);
    opened[thread] = static_cast<uint8_t>(thread + 1);
    CHECK_OK(pk_free(opened, nullptr));
  });
  CHECK_BYTES(Bytes(block, block + 8), Bytes({1, 2, 3, 4, 5, 6, 7, 8}));
  CHECK_OK(pk_free(block, nullptr));
}

TEST(a_child_of_another_user_cannot_open_it) {
  if (geteuid() != 0) SKIP("needs root, to become another user");
  uint8_t* block = shareable(PK_PAGEABLE, kSmall);
  const pk_share_handle handle = handle_of(block);
  in_forked_child([&] {
    constexpr uid_t kNobody = 65534;
    CHECK_OK(opening_status(handle));
    if (setuid(kNobody) == 0) CHECK_STATUS(800, opening_status(handle));
  });
  CHECK_OK(pk_free(block, nullptr));
}

TEST(a_forked_child_shares_by_a_mailbox_of_its_own) {
  uint8_t* block = shareable(PK_PAGEABLE, kSmall);
  const pk_share_handle parents = handle_of(block);
  auto* childs = reinterpret_cast<pk_share_handle*>(block);
  in_forked_child([&] { CHECK_OK(opening_status(*childs = handle_of(block))); });
  CHECK_INVALID(opening_status(*childs));
  CHECK(last_error_mentions("exited"));
  CHECK_OK(opening_status(parents));
  CHECK_OK(pk_free(block, nullptr));
}

// Decoding connects to nothing, so this may damage the socket's name too.
TEST(only_an_intact_handle_is_decoded) {
  fuzz(2000, {}, [](Mutator& mutator) {
    const pk::SharedName name{mutator.any<pk::Token>(), mutator.any<pk::Token>()};
    const pk_share_handle intact = pk::encode_handle(name);
    const pk_share_handle handle = mutator.mutate_bytes(intact);
    try {
      const pk::SharedName read = pk::decode_handle(handle);
      CHECK(same_bytes(handle, intact));
      CHECK(read.mailbox == name.mailbox && read.segment == name.segment);
    } catch (const pk::Error& error) {
      CHECK(!same_bytes(handle, intact));
      CHECK_EQ(error.code(), PK_ERROR_INVALID_VALUE);
      CHECK(is_one_sentence(error.what()));
    }
  });
}

TEST(an_owner_gives_its_memory_only_for_the_exact_name) {
  uint8_t* block = shareable(PK_PAGEABLE, kSmall);
  const pk::SharedName name = pk::decode_handle(handle_of(block));
  fuzz(100, {}, [&](Mutator& mutator) {
    const pk::Token segment = mutator.mutate_bytes(name.segment);
    CHECK_STATUS(segment == name.segment ? PK_SUCCESS : PK_ERROR_INVALID_VALUE,
                 opening_status(pk::encode_handle({name.mailbox, segment})));
  });
  CHECK_OK(opening_status(pk::encode_handle(name)));
  CHECK_OK(pk_free(block, nullptr));
}

TEST(an_owners_damaged_answer_maps_nothing_beyond_its_file) {
  in_fresh_process({"PYKERNELS_BACKEND=cpu"}, [] {
    struct Claim {
      uint64_t bytes;
      int64_t space;
    };
    static pk::File file;
    pk::map_shared_host(file, kSmall);
    // This owner's answer begins with the question.
    const pk::Token mailbox =
        pk::open_mailbox([](const pk::Token& question, std::span<std::byte> answer) {
          std::memcpy(answer.data(), question.data(), question.size());
          return file.duplicate();
        });
    fuzz(300, {std::string(2, '\0')}, [&](Mutator& mutator) {
      const Claim claim = mutator.mutate_bytes(Claim{kSmall, PK_PAGEABLE});
      if (claim.space == PK_DEVICE || claim.space == PK_PINNED) return;
      const pk_share_handle handle = pk::encode_handle({mailbox, std::bit_cast<pk::Token>(claim)});
      if (claim.space != PK_PAGEABLE || claim.bytes == 0 || claim.bytes > kSmall) {
        return CHECK_INVALID(opening_status(handle));
      }
      uint8_t* block = open(handle);
      CHECK_EQ(info_of(block).bytes, claim.bytes);
      CHECK_OK(pk_free(block, nullptr));
    });
  });
}

TEST(damaged_handles_and_other_blocks_are_refused) {
  uint8_t* block = shareable(PK_PAGEABLE, kSmall);
  pk_share_handle handle = handle_of(block);
  handle.bytes[sizeof handle - 1] ^= 1;
  CHECK_INVALID(opening_status(handle));
  CHECK(last_error_mentions("damaged"));
  const Buffer pooled(Memory::device, kSmall);
  void* out = nullptr;
  CHECK_INVALID(pk_share(pooled.data(), &handle));
  CHECK_INVALID(pk_share(&handle, &handle));
  CHECK_INVALID(pk_open_shared(nullptr, nullptr, &out));
  CHECK_INVALID(pk_alloc_shareable(static_cast<pk_space>(3), -1, 1, nullptr, &out));
  for_each_space(kEverySpace, [&](pk_space space) {
    CHECK(shareable(space, 0) == nullptr);
    CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY,
                 pk_alloc_shareable(space, -1, size_t{1} << 50, nullptr, &out));
  });
  CHECK_OK(pk_free(block, nullptr));
}

TEST(running_out_of_files_is_an_error_that_passes) {
  uint8_t* block = shareable(PK_PAGEABLE, kSmall);
  const pk_share_handle handle = handle_of(block);
  in_forked_child([&] {
    rlimit before{};
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
    const rlimit none{0, before.rlim_max};
    void* out = nullptr;
    setrlimit(RLIMIT_NOFILE, &none);
    const pk_status opening = pk_open_shared(&handle, nullptr, &out);
    setrlimit(RLIMIT_NOFILE, &before);
    CHECK_EQ(opening, 304);
    CHECK_OK(opening_status(handle));
  });
  CHECK_OK(pk_free(block, nullptr));
}

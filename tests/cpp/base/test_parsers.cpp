// Sizes and settings, fuzzed. tests/python/core/test_parsers.py checks sizes against exact
// arithmetic.
#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "support/mutator.h"
#include "support/support.h"

namespace pk::test {
namespace {

const std::string kOnCpu = "PYKERNELS_BACKEND=cpu";
const std::vector<std::string> kSizes = {"4096", "1.5 GiB", "2 GB", "64k", "80%", "1e3", "7 bytes"};
const std::vector<std::string> kWords = {
    "0",  "9",  ".",   "e",  "e-", "E4950", "-",   "+",   " ",    "\n", "%",
    "%s", "%n", "PiB", "0x", "p",  "\t",    "inf", "nan", "nan(", ",",  "18446744073709551616"};

// As C reads it: up to a null byte.
std::string mutated_text(Mutator& mutator, const std::string& text) {
  const std::string mutated = mutator.mutate(text);
  return mutated.substr(0, mutated.find('\0'));
}

// Nothing if it is refused, which must be done properly.
std::optional<uint64_t> size_of(const std::string& text) {
  constexpr uint64_t kUntouched = ~uint64_t{0};
  const Note note(quote(text));
  uint64_t bytes = kUntouched;
  const pk_status status = pk_parse_size(text.c_str(), PK_PAGEABLE, -1, &bytes);
  if (status == PK_SUCCESS) return bytes;
  CHECK_EQ(status, PK_ERROR_INVALID_VALUE);
  CHECK_EQ(bytes, kUntouched);
  CHECK(is_one_sentence(pk_last_error()));
  return std::nullopt;
}

TEST(any_text_is_a_size_or_is_refused_whatever_its_case_and_padding) {
  fuzz(10'000, kWords, [](Mutator& mutator) {
    const std::string text = mutated_text(mutator, mutator.one_of(kSizes));
    const std::optional<uint64_t> bytes = size_of(text);
    if (bytes) {
      CHECK(*bytes <= kMaxBytes);
      CHECK_EQ(lower_case(text).find_first_not_of("0123456789.e+-kmgtpibys% \t\r\n"), text.npos);
    }
    if (text.size() < 250) CHECK(size_of(" " + lower_case(text) + "\r\n") == bytes);
  });
}

TEST(a_whole_number_of_any_unit_is_read_exactly) {
  fuzz(2000, {}, [](Mutator& mutator) {
    const uint64_t bytes = mutator.below(kMaxBytes) >> mutator.below(56);
    CHECK(size_of(show(bytes)) == bytes);
    CHECK(size_of(show(bytes / 1000) + " kB") == bytes / 1000 * 1000);
    CHECK(size_of(show(bytes / MiB) + "MiB") == bytes / MiB * MiB);
  });
}

TEST(a_size_from_our_own_messages_is_read_back) {
  fuzz(2000, {}, [](Mutator& mutator) {
    const uint64_t bytes = mutator.below(kMaxBytes) >> mutator.below(56);
    const uint64_t read = size_of(describe_bytes(bytes)).value_or(0);
    CHECK(std::max(read, bytes) - std::min(read, bytes) <= bytes / 128);
  });
}

TEST(a_size_has_up_to_256_characters_and_64_pib) {
  CHECK(size_of(std::string(255, '0') + "7") == 7);
  CHECK(!size_of(std::string(256, '0') + "7") && last_error_mentions("256"));
  CHECK(size_of(show(kMaxBytes)) == kMaxBytes);
  CHECK(!size_of(show(kMaxBytes + 1)) && last_error_mentions("64 PiB"));
}

std::optional<size_t> count_up_to_256(std::string_view text) {
  size_t count = 0;
  for (const char c : text) {
    if (c < '0' || c > '9' || count > 256) return std::nullopt;
    count = 10 * count + static_cast<size_t>(c - '0');
  }
  if (count < 1 || count > 256) return std::nullopt;
  return count;
}

// The next tests change the environment, which is safe only in a process with no other threads.
TEST(a_count_is_read_as_its_digits_say_or_is_refused_by_name) {
  in_fresh_process({kOnCpu}, [] {
    fuzz(3000, kWords, [](Mutator& mutator) {
      const std::string text = mutated_text(mutator, show(mutator.below(300)));
      const Note note(quote(text));
      const std::optional<size_t> expected = count_up_to_256(trim(text));
      setenv("A_COUNT", text.c_str(), 1);
      try {
        CHECK(count_setting("A_COUNT", 1, 256) == expected);
        CHECK(expected || trim(text).empty());
      } catch (const Error& error) {
        CHECK(!expected && is_one_sentence(error.what()));
        CHECK(std::string_view(error.what()).starts_with("A_COUNT is "));
      }
    });
  });
}

TEST(a_variable_that_was_refused_leaves_nothing_behind) {
  in_fresh_process({kOnCpu}, [] {
    const auto check = [](const char* name, const std::string& good, auto use) {
      const Note note(name);
      const auto use_with = [&](const std::string& text) {
        setenv(name, text.c_str(), 1);
        return use();
      };
      fuzz(200, kWords, [&](Mutator& mutator) {
        // The first good value would be final, and none has this character.
        std::string text = mutated_text(mutator, good);
        CHECK_INVALID(use_with(text.insert(mutator.below(text.size() + 1), "?")));
        CHECK(last_error_mentions(name) && is_one_sentence(pk_last_error()));
      });
      CHECK_INVALID(use_with(good + std::string(4097 - good.size(), ' ')));
      CHECK(last_error_mentions(name) && last_error_mentions("4096"));
      CHECK_OK(use_with(good + std::string(4096 - good.size(), ' ')));
    };
    int count = 0;
    pk_pool* pool = nullptr;
    check("PYKERNELS_BACKEND", "CPU", [&] { return pk_device_count(&count); });
    check("PYKERNELS_THREADS", "256", [&] { return pk_thread_count(&count); });
    CHECK_EQ(count, 256);
    check("PYKERNELS_POOL", "caching", [&] { return pk_default_pool(PK_PINNED, -1, &pool); });
    check("PYKERNELS_DEVICE_LIMIT", "1.5 GiB",
          [&] { return pk_default_pool(PK_DEVICE, 0, &pool); });
    check("PYKERNELS_PAGEABLE_INITIAL", "0",
          [&] { return pk_default_pool(PK_PAGEABLE, -1, &pool); });
  });
}

}  // namespace
}  // namespace pk::test

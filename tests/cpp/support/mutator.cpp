#include "support/mutator.h"

#include <algorithm>
#include <cstdlib>

#include "support/harness.h"

namespace pk::test {

std::string Mutator::mutate(std::string text) {
  for (uint64_t edits = below(5); edits > 0; --edits) {
    const size_t at = below(text.size() + 1);
    const size_t length = below(4);
    switch (below(6)) {
      case 0:
        text.erase(at, length);
        break;
      case 1:
        text.replace(at, length % 2, 1, static_cast<char>(below(256)));
        break;
      case 2:
        if (at < text.size()) text[at] = static_cast<char>(text[at] ^ (1 << below(8)));
        break;
      case 3:
        if (at < text.size()) text.insert(at, below(size_t{1} << below(10)), text[at]);
        break;
      default:
        if (!words_.empty()) text.replace(at, length, one_of(words_));
    }
  }
  return text;
}

void fuzz(int rounds, std::vector<std::string> words, const std::function<void(Mutator&)>& body) {
  const char* setting = std::getenv("PK_TEST_SEED");
  const uint64_t seed = setting != nullptr ? std::stoull(setting) : 1;
  Mutator mutator(seed, std::move(words));
  for (int round = 0; round < rounds; ++round) {
    const Note note("PK_TEST_SEED=", seed, ", round ", round);
    body(mutator);
  }
}

bool is_one_sentence(std::string_view message) {
  return message.size() < 400 && message.ends_with('.') &&
         std::ranges::all_of(message, [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace pk::test

// Seeded damage to a parser's input. PK_TEST_SEED chooses other damage.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace pk::test {

class Mutator {
 public:
  // `words` mean something to the parser, and are put in among the random bytes.
  Mutator(uint64_t seed, std::vector<std::string> words)
      : random_(seed), words_(std::move(words)) {}

  uint64_t below(uint64_t bound) { return random_() % bound; }
  const std::string& one_of(const std::vector<std::string>& texts) {
    return texts[below(texts.size())];
  }

  // Up to four edits, and sometimes none. The result may hold null bytes.
  std::string mutate(std::string text);

  template <class T>
  T mutate_bytes(T value) {
    std::string text = mutate({reinterpret_cast<const char*>(&value), sizeof value});
    text.resize(sizeof value);
    std::memcpy(&value, text.data(), sizeof value);
    return value;
  }

  template <class Array>
  Array any() {
    Array values{};
    for (auto& value : values) value = static_cast<typename Array::value_type>(random_());
    return values;
  }

 private:
  std::mt19937_64 random_;
  std::vector<std::string> words_;
};

// Calls `body` that many times. A failure names the seed and the round.
void fuzz(int rounds, std::vector<std::string> words, const std::function<void(Mutator&)>& body);

// Whether a message is short, printable ASCII, and ends with a full stop.
bool is_one_sentence(std::string_view message);

}  // namespace pk::test

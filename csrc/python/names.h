// Recognizing a Python string among a fixed set, without comparing text in the usual case.
#pragma once

#include <algorithm>
#include <array>

#include "python/support.h"

namespace pk::python {

// Strings in Python source are interned, so identity nearly always decides.
template <size_t kCount>
struct Names {
  std::array<const char*, kCount> text;
  std::array<PyObject*, kCount> interned{};

  bool intern() {
    std::ranges::transform(text, interned.begin(), PyUnicode_InternFromString);
    return std::ranges::count(interned, nullptr) == 0;
  }

  // kCount if it is none of them.
  size_t find(PyObject* name) const {
    auto found = std::ranges::find(interned, name);
    if (found == interned.end() && PyUnicode_Check(name)) {
      found = std::ranges::find_if(
          interned, [&](PyObject* known) { return PyUnicode_Compare(known, name) == 0; });
    }
    return found - interned.begin();
  }
};

}  // namespace pk::python

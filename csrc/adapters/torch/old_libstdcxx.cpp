// The adapter shares torch's libstdc++, which on RHEL 8 is older than the headers it is built with.
// This is the one function that it would miss there.
#include <new>

// NOLINTBEGIN(bugprone-std-namespace-modification, bugprone-reserved-identifier)
namespace std {
[[noreturn]] void __throw_bad_array_new_length() { throw bad_array_new_length(); }
}  // namespace std
// NOLINTEND(bugprone-std-namespace-modification, bugprone-reserved-identifier)

// For a read that may race with a write, and whose result is checked before it counts.
#pragma once

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
#endif

namespace pk {

// ThreadSanitizer cannot see the check, so it is told to overlook the read.
template <class Read>
void speculatively(Read read) noexcept {
#ifdef __SANITIZE_THREAD__
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  read();
  AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
#else
  read();
#endif
}

}  // namespace pk

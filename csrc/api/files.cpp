#include <cerrno>

#include "api/boundary.h"
#include "file/open_file.h"
#include "file/ranges.h"

using namespace pk;

namespace {

// Sets errno if the file fails.
template <class Body>
pk_status with_file(Body body) {
  int cause = 0;
  const pk_status status = guarded_retrying([&] {
    try {
      body();
    } catch (const FileError& error) {
      cause = error.cause();
      throw;
    }
  });
  if (cause != 0) errno = cause;
  return status;
}

pk_status transfer(int descriptor, bool writes, const pk_file_range* ranges, size_t count,
                   pk_stream stream) {
  return with_file([&] {
    if (count != 0)
      transfer_ranges(descriptor, writes, &required(ranges, "ranges"), count, stream, nullptr);
  });
}

}  // namespace

PK_EXPORT pk_status pk_read(void* dst, int fd, uint64_t offset, size_t bytes, pk_stream stream) {
  const pk_file_range range{dst, offset, bytes};
  return transfer(fd, false, &range, 1, stream);
}

PK_EXPORT pk_status pk_write(int fd, uint64_t offset, const void* src, size_t bytes,
                             pk_stream stream) {
  const pk_file_range range{const_cast<void*>(src), offset, bytes};
  return transfer(fd, true, &range, 1, stream);
}

PK_EXPORT pk_status pk_read_many(int fd, const pk_file_range* ranges, size_t count,
                                 pk_stream stream) {
  return transfer(fd, false, ranges, count, stream);
}

PK_EXPORT pk_status pk_write_many(int fd, const pk_file_range* ranges, size_t count,
                                  pk_stream stream) {
  return transfer(fd, true, ranges, count, stream);
}

PK_EXPORT pk_status pk_read_cast(int fd, const pk_file_range* ranges, size_t count, int32_t dtype,
                                 int32_t file_dtype, pk_stream stream, int* overflowed) {
  return with_file([&] {
    FloatCast cast(dtype, file_dtype);
    if (count != 0) transfer_ranges(fd, false, &required(ranges, "ranges"), count, stream, &cast);
    if (overflowed != nullptr) *overflowed = cast.overflowed() ? 1 : 0;
  });
}

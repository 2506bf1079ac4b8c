// Asynchronous copies with a pageable end. They need the CPU, and a stream must never wait for
// that, so threads of ours make them, outside every caller's stream.
//
// One starts when its fences have been passed, and every earlier one that it conflicts with has
// ended. Until then it occupies no thread. Other calls find it by address, so it orders them on
// foreign memory as well as on ours.
#pragma once

#include <memory>
#include <vector>

#include "copy/order/batch.h"

namespace pk {

struct BackgroundCopy;
using BackgroundRef = std::shared_ptr<BackgroundCopy>;

// Starts at once, in no order with any stream, and is complete on return.
using MakeCopies = void (*)(const Batch& batch);

// `stream` is the caller's, and is only remembered. There are no fences without one.
BackgroundRef start_in_background(MakeCopies make, Batch batch, std::vector<Fence> after,
                                  StreamRef stream);

// Both throw the copy's error, if it has one. In a forked child, one that had not ended has failed.
bool has_ended(const BackgroundCopy& copy);
void wait_for(const BackgroundCopy& copy);

// These wait for copies that have been started by now, and leave their errors to their transfers.
void await_background(Span written, Span read);
void await_background(const Batch& batch);
void await_background_of_stream(const Stream& stream);
void await_background_of_device(int device);  // and those on the host alone
// For those that hold blocks. False only if there has never been one, since one may just have
// ended.
bool await_background_holders();

}  // namespace pk

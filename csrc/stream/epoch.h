// All that placement needs to know of streams.
#pragma once

#include <cstdint>
#include <memory>

namespace pk {

class Stream;
using StreamRef = std::shared_ptr<Stream>;

// Stands for the work in a stream up to some moment. Epoch 0 has always been passed.
using Epoch = uint64_t;

// The same for the work in all streams of all devices; see stream/rounds.h.
using Round = uint64_t;

}  // namespace pk

// torch's private pools for CUDA graphs.
//
// The library holds whatever a capture allocates for as long as the graph lives, and so cannot
// reuse it. Here a capture takes chunks instead, and cuts its tensors from them. A freed tensor's
// memory goes to a later one of the same stream and private pool, which a replay runs after it.
// One that another stream has used is *parked* first, until the pool's captures next end. A chunk
// goes back only once torch has released the private pool, and no tensor is left in it.
//
// `lock_` guards all the tables, and is let go around calls that may wait for the GPU. `beginning_`
// keeps a trim, whose device-wide fence would spoil a capture, apart from the start of one.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chunks.h"
#include "pykernels.h"

namespace pk::torch {

using PoolId = std::pair<unsigned long long, unsigned long long>;  // c10::MempoolId_t
using StreamFilter = std::function<bool(pk_stream)>;  // whether a stream is in the capture

class GraphPools {
 public:
  // Each begin is a reference to the pool, until its release. The end is that of the capture.
  void begin(int device, PoolId id, StreamFilter filter);
  void end(int device, PoolId id);
  void release(int device, PoolId id);

  void* allocate(size_t bytes, int device, pk_stream stream);
  // These give false for a pointer that is not a graph's.
  bool free(void* pointer);
  bool record_stream(void* pointer, pk_stream stream);

  void trim_unless_capturing();

 private:
  using Key = std::pair<int, PoolId>;

  struct Pool {
    size_t references = 0;
    std::map<pk_stream, Chunks> by_stream;
    // Freed, but another stream may be using them until the capture has joined it.
    std::vector<std::pair<pk_stream, std::byte*>> parked;
    // The blocks under other tensors that its graphs may use.
    std::unordered_map<void*, pk_block*> held;

    void unpark();
  };

  struct Capture {
    Key key;
    StreamFilter filter;
    std::thread::id thread;
    pk_stream origin;             // NULL unless it can be asked later
    std::shared_ptr<void> pause;  // of the library's device-wide fences, until the last copy goes

    bool abandoned() const;
  };

  struct Tensor {
    std::shared_ptr<Pool> pool;
    pk_stream stream;
    bool on_other_streams = false;
  };

  void* allocate_in_capture(size_t bytes, int device, pk_stream stream);
  void unpause_for_abandoned_captures();
  void give_back_idle(Pool& pool);
  void hold_live_tensors(Pool& pool, pk_stream origin);
  void end_locked(const Key& key);
  void release_locked(const Key& key);

  std::mutex beginning_;  // taken before lock_
  std::mutex lock_;
  std::map<Key, std::shared_ptr<Pool>> pools_;
  std::vector<Capture> captures_;
  std::unordered_map<void*, Tensor> tensors_;
  std::unordered_map<void*, pk_stream> ordinary_;  // the other tensors of those streams
  bool unfenced_ = false;  // memory has been given back since the last capture began
  // These spare a program without graphs some locking.
  std::atomic<bool> any_capture_{false};
  std::atomic<bool> any_tensor_{false};
};

}  // namespace pk::torch

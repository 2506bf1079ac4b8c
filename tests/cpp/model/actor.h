// One thread of the random test. It does only what the header allows, and often no more than that
// asks. The methods are in actor.cpp (steps and pools), actor_blocks.cpp (a block's life and
// order) and actor_copies.cpp (its contents).
#pragma once

#include "support/workspace_support.h"
#include "world.h"

namespace pk::test::model {

class Actor;

struct Source {
  Origin origin;
  pk_space space;
  ModelPool* pool = nullptr;
};

struct Scale {
  int steps;  // for each thread
  size_t largest_contents;
  size_t most_padding;  // untouched bytes in a block: a cheap way to fill pools and move pages
};

// What all threads draw from in one round. Each round leaves much out, since with every kind of
// wait in play little work would stay queued, and with every pool and stream few addresses would be
// reused at once.
struct Mix {
  std::vector<void (Actor::*)()> actions;
  std::vector<Source> sources;
  std::vector<pk_stream> streams;
  Scale scale;
  bool suspends = false;
};

class Actor {
 public:
  static Mix random_mix(World& world, const Scale& scale, Random& random);

  Actor(World& world, const Mix& mix, int index, uint64_t seed);
  ~Actor();

  // The blocks that are left at the end are passed on.
  void run();
  // Checks and frees all blocks that were passed on.
  void clear_world();

 private:
  // Device memory into which queued work copies blocks, to be compared long after their free.
  struct Log {
    struct Entry {
      size_t bytes;
      std::string what;
    };
    uint8_t* data;
    Bytes expected;
    std::vector<Entry> entries;
  };
  // Rows of bytes, from one block to another or to itself.
  struct Piece;

  // ---- Actions, which need at least one live block ----
  void start_or_end_block();
  void use_brief_stream();
  void hold();
  void trade();
  void open_or_close_scope();
  void queue_read();
  void read_now();
  void upload();
  void copy_bytes();
  void copy_array();
  void copy_array_async();
  void copy_batch();
  void wait_for_stream();
  void trim();
  void change_limit();
  void inspect_pool();
  void suspend_and_resume();  // between steps

  // ---- Life ----
  void* allocate_within_limit(ModelPool& pool, const Block& block);
  void* allocate(Block& block, const Source& source);
  void start(pk_stream stream);
  void free(Block& block);
  void end(Block block);
  void pass_on(Block block);
  void close_scope();
  void finish();

  // ---- Order ----
  int device_of(pk_stream stream) const;
  bool can_name(pk_stream stream, const Block& block) const;
  pk_stream any_stream();
  pk_stream stream_for(const std::vector<Block*>& blocks);
  void order(Block& block, pk_stream stream);
  void await_background(Block& block);
  void await(Block& block);
  static void note_work(Block& block, pk_stream stream, bool known);

  // ---- Contents ----
  Block& pick_to_copy();
  void count_copy(pk_space to, pk_space from, size_t bytes);
  void queue_copy(Block& block, void* dst, const void* src, size_t bytes, pk_stream stream);
  void fill(Block& block, pk_stream stream);
  void log(Block& block, pk_stream stream);
  void check_log(int device);
  void check(Block& block);
  Piece random_piece(Block& dst, Block& src, size_t most_rows);
  void copy_pieces(const std::vector<Piece>& pieces, bool async);
  void apply(const Piece& piece);

  World& world_;
  const Mix& mix_;
  const size_t index_;
  const int device_;  // the thread's current one
  Random random_;
  std::vector<Block> live_;
  std::vector<Log> logs_;  // by device
  std::vector<std::shared_ptr<pk_transfer>> background_;
  const OwnWorkspace workspace_;
  bool in_scope_ = false;
};

std::string describe(const Block& block);

}  // namespace pk::test::model

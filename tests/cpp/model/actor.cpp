#include "actor.h"

namespace pk::test::model {

Mix Actor::random_mix(World& world, const Scale& scale, Random& random) {
  Mix mix{{}, {}, world.streams, scale};
  const auto add = [&](void (Actor::*action)(), size_t weight) {
    mix.actions.insert(mix.actions.end(), weight, action);
  };
  const auto maybe = [&](void (Actor::*action)(), size_t weight) {
    if (random.one_in(2)) add(action, weight);
  };
  add(&Actor::start_or_end_block, 50);
  add(&Actor::queue_read, 8);
  add(&Actor::inspect_pool, 2);
  maybe(&Actor::use_brief_stream, 3);
  maybe(&Actor::hold, 4);
  maybe(&Actor::trade, 8);
  maybe(&Actor::open_or_close_scope, 6);
  maybe(&Actor::read_now, 3);
  maybe(&Actor::upload, 3);
  maybe(&Actor::copy_bytes, 12);
  maybe(&Actor::copy_array, 8);
  maybe(&Actor::copy_array_async, 12);
  maybe(&Actor::copy_batch, 5);
  maybe(&Actor::wait_for_stream, 2);
  maybe(&Actor::trim, 1);
  maybe(&Actor::change_limit, 3);
  mix.suspends = random.one_in(2);

  std::vector<Source> all = {{Origin::flat, PK_DEVICE}, {Origin::flat, PK_PINNED}};
  for (const pk_space space : kEverySpace) {
    all.push_back({Origin::default_pool, space});
    all.push_back({Origin::foreign, space});
  }
  const auto source_in = [](ModelPool& pool) {
    return Source{Origin::own_pool, static_cast<pk_space>(pool.options.space), &pool};
  };
  mix.sources.assign(3, source_in(world.pools.front()));
  for (int i = 0; i < 2; ++i) {
    mix.sources.push_back(source_in(random.pick(world.pools)));
    mix.sources.push_back(random.take(all));
  }
  // One stream gets most of the work.
  if (!random.one_in(3)) mix.streams.resize(4 * world.streams.size(), random.pick(world.streams));
  return mix;
}

Actor::Actor(World& world, const Mix& mix, int index, uint64_t seed)
    : world_(world),
      mix_(mix),
      index_(static_cast<size_t>(index)),
      device_(world.devices[index_ % world.devices.size()]),
      random_(seed),
      workspace_(workspace_options(0, 0), device_) {
  CHECK_OK(pk_set_device(device_));
  for (const int device : world.devices) {
    logs_.push_back({test::allocate(PK_DEVICE, kLargestContents, PK_STREAM_ANY, device), {}, {}});
  }
}

Actor::~Actor() {
  for (const Log& log : logs_) pk_free(log.data, PK_STREAM_UNKNOWN);
}

void Actor::run() {
  const int steps = mix_.scale.steps;
  for (int step = 0; step < steps; ++step) {
    if (mix_.suspends && random_.one_in(100)) suspend_and_resume();
    const auto awake = world_.stay_awake();
    live_.empty() ? start(any_stream()) : (this->*random_.pick(mix_.actions))();
  }
  const auto awake = world_.stay_awake();
  world_.totals.add(Totals::steps, static_cast<uint64_t>(steps));
  if (in_scope_) close_scope();
  while (!live_.empty()) {
    Block block = random_.take(live_);
    random_.one_in(3) ? pass_on(std::move(block)) : end(std::move(block));
  }
  finish();
}

void Actor::clear_world() {
  while (!world_.passed_on.empty()) end(random_.take(world_.passed_on));
  finish();
}

void Actor::finish() {
  for (const auto& transfer : background_) {
    CHECK_OK(pk_transfer_wait(transfer.get(), PK_STREAM_ANY));
  }
  for (const int device : world_.devices) check_log(device);
}

void Actor::wait_for_stream() { CHECK_OK(pk_stream_synchronize(random_.pick(mix_.streams))); }

void Actor::trim() {
  CHECK_OK(pk_pool_trim(random_.one_in(4) ? pool_of(random_.pick(kEverySpace))
                                          : random_.pick(world_.pools).handle));
}

void Actor::suspend_and_resume() {
  const ModelPool& pool = random_.pick(world_.pools);
  if (pool.options.space != PK_DEVICE || !pool.moves_pages()) return;
  const std::lock_guard first_in_line(world_.turnstile);
  const std::lock_guard alone(world_.awake);
  CHECK_OK(pk_pool_suspend(pool.handle, 1, nullptr));
  CHECK_OK(pk_pool_resume(pool.handle));
}

// Each pool's limit is one thread's to change, so that thread knows it.
void Actor::change_limit() {
  if (index_ >= world_.pools.size()) return;
  ModelPool& pool = world_.pools[index_];
  pool.check_ceiling();
  pool.change_limit(random_.pick(pool.limits));
}

void Actor::inspect_pool() {
  if (index_ < world_.pools.size()) world_.pools[index_].check_ceiling();
  const Block& block = random_.pick(live_);
  if (block.pool != nullptr) check_listing(block.pool, live_);
  if (block.origin == Origin::foreign) return;
  const pk_pointer_info info = info_of(block.data + random_.below(block.bytes()));
  CHECK(info.base == block.base && info.bytes == block.size);
  CHECK(info.space == block.space && info.device == block.device);
}

}  // namespace pk::test::model

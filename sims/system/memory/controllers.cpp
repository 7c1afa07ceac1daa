// The CPU's way to the DRAM: a last-level cache, then controllers whose queues it keeps full.
// controllers.py calls the functions at the end.
#include <deque>

#include "dram.h"

namespace nearmem {

// In the order of `Mode` in controllers.py.
enum Mode { READ, UPDATE, PRELOAD, PRELOAD_UPDATED };

// Set-associative, least recently used out first. A line is one burst.
//
// A line's first update is written back at once, so that the writing overlaps the updates. One that
// is updated again is hot, and stays dirty until it is pushed out.
class Cache {
 public:
  explicit Cache(uint64_t lines) : sets_(lines / WAYS), lines_(sets_ * WAYS, EMPTY) {}

  struct Touched {
    bool hit, writes;
  };

  // A dirty line that has to go is handed to `evict`.
  template <class Evict>
  Touched touch(uint64_t burst, Mode mode, Evict evict) {
    if (!sets_) return {false, mode == UPDATE};
    // Real caches hash the address too, lest tables at round addresses meet in the same sets.
    uint64_t *set = &lines_[((burst / 4 * 0x9E3779B97F4A7C15u >> 24) + burst % 4) % sets_ * WAYS];
    unsigned way = 0;
    while (way < WAYS - 1 && set[way] / STATES != burst) way++;
    bool hit = set[way] / STATES == burst;
    if (!hit && set[way] % STATES >= DIRTY) evict(set[way] / STATES);
    uint64_t state = mode == PRELOAD_UPDATED ? DIRTY_BEFORE : hit ? set[way] % STATES : CLEAN;
    bool is_next = mode == UPDATE && state < DIRTY;
    std::copy_backward(set, set + way, set + way + 1);
    set[0] = burst * STATES + state + is_next;
    return {hit, is_next && state == CLEAN};
  }

  // What was dirty before the run is as dirty after it, and is no cost of the run.
  template <class Evict>
  void clean(Evict evict) {
    for (uint64_t &line : lines_)
      if (line % STATES == DIRTY) evict(line-- / STATES);
  }

 private:
  enum State : uint64_t { CLEAN, WRITTEN_BACK, DIRTY, DIRTY_BEFORE, STATES };
  static constexpr unsigned WAYS = 16;
  static constexpr uint64_t EMPTY = NEVER / STATES * STATES;
  uint64_t sets_;
  std::vector<uint64_t> lines_;  // the burst's number, then its state; the newest first in a set
};

// Hands requests to a channel as soon as it has room, with at most `most_in_flight` reads out.
class Feeder {
 public:
  Feeder(const DramConfig &config, unsigned ranks, size_t most_in_flight)
      : dram(config, ranks),
        most_in_flight_(most_in_flight),
        link_cycles_(config.link_round_trip_ps / config.cycle_ps) {}

  Dram dram;

  // With `rewrite`, the burst is written back once it has been read.
  void read(uint64_t burst, bool rewrite) {
    while (!dram.accepts(false) || in_flight_ == most_in_flight_ || !rewrites_.empty()) step();
    if (spare_.empty()) spare_.push_back(pending_.size()), pending_.emplace_back();
    pending_[spare_.back()] = rewrite ? burst : NEVER;
    dram.request(burst, false, spare_.back());
    spare_.pop_back(), in_flight_++;
  }

  void write(uint64_t burst) {
    while (!dram.accepts(true)) step();
    dram.request(burst, true, 0);
  }

  // The cycle in which the last data has crossed the bus.
  uint64_t finish() {
    while (in_flight_ || !rewrites_.empty() || !dram.empty()) step();
    return end_;
  }

  void wait_until(uint64_t cycle) {
    dram.run_until(cycle, [this](uint32_t token, bool is_write, uint64_t done) {
      end_ = std::max(end_, done += link_cycles_);
      if (!is_write) returning_.push_back({done, token});
    });
  }

 private:
  void step() {
    wait_until(std::min(dram.next_cycle() + 1, returning_.empty() ? NEVER : returning_.front().first));
    for (; !returning_.empty() && returning_.front().first <= dram.now(); returning_.pop_front(), in_flight_--) {
      uint32_t token = returning_.front().second;
      if (pending_[token] != NEVER) rewrites_.push_back(pending_[token]);
      spare_.push_back(token);
    }
    for (; !rewrites_.empty() && dram.accepts(true); rewrites_.pop_front()) dram.request(rewrites_.front(), true, 0);
  }

  size_t most_in_flight_, in_flight_ = 0;
  uint64_t link_cycles_, end_ = 0;
  std::deque<std::pair<uint64_t, uint32_t>> returning_;  // when, and which
  std::vector<uint64_t> pending_;                        // by token, the burst to write back
  std::vector<uint32_t> spare_;
  std::deque<uint64_t> rewrites_;
};

class Controllers {
 public:
  explicit Controllers(const Params &params)
      : config_(params),
        cache_(params.whole("cache_bytes") / BURST_BYTES),
        ranks_per_unit_(params.whole("ranks_per_unit")),
        ranks_(params.whole("ranks") / config_.channels),
        stripe_(std::min(STRIPE_BURSTS, config_.page_bursts)) {
    for (unsigned i = 0; i < config_.channels; i++) channels_.emplace_back(config_, ranks_, params.whole("most_in_flight"));
    if (params.whole("logs")) channels_[0].dram.log = &log;
  }

  std::vector<Dram::Command> log;
  uint64_t misses = 0;

  void access(uint64_t burst, Mode mode) {
    if (mode >= PRELOAD) return void(cache_.touch(burst, mode, [](uint64_t) {}));
    auto [hit, writes] = cache_.touch(burst, mode, [this](uint64_t old) { write(old); });
    if (hit) return writes ? write(burst) : void();
    auto [channel, place] = locate(burst);
    misses++, channel->read(place, writes);
  }

  void flush() {
    cache_.clean([this](uint64_t burst) { write(burst); });
  }

  // Begins an access that was queued `ahead` cycles ago. A channel that was done early with the
  // last access could go on with this one.
  void begin(uint64_t ahead) {
    uint64_t start = now_ - std::min(ahead, now_ - began_);
    for (Feeder &channel : channels_) channel.wait_until(std::max(start, channel.finish()));
  }

  // Waits for all channels, and returns the cycles since the last time.
  uint64_t finish() {
    began_ = now_;
    for (Feeder &channel : channels_) now_ = std::max(now_, channel.finish());
    return now_ - began_;
  }

  uint64_t total(uint64_t Dram::*counter) const {
    uint64_t sum = 0;
    for (const Feeder &channel : channels_) sum += channel.dram.*counter;
    return sum;
  }

 private:
  static constexpr unsigned STRIPE_BURSTS = 8, UNIT_SHIFT = 48;  // see `in_unit` in controllers.py

  // The host's own addresses go round the channels in stripes. A unit's keep to its ranks.
  std::pair<Feeder *, uint64_t> locate(uint64_t burst) {
    uint64_t count = config_.channels, unit = burst >> UNIT_SHIFT;
    if (!unit--) return {&channels_[burst / stripe_ % count], burst / stripe_ / count * stripe_ + burst % stripe_};
    burst &= (uint64_t(1) << UNIT_SHIFT) - 1;
    uint64_t row = uint64_t(config_.page_bursts) * config_.bank_groups * config_.banks_per_group * ranks_per_unit_;
    return {&channels_[unit % count], (burst / row * (ranks_ / ranks_per_unit_) + unit / count) * row + burst % row};
  }

  void write(uint64_t burst) {
    auto [channel, place] = locate(burst);
    channel->write(place);
  }

  DramConfig config_;
  Cache cache_;
  unsigned ranks_per_unit_, ranks_, stripe_;
  std::deque<Feeder> channels_;
  uint64_t began_ = 0, now_ = 0;
};

}  // namespace nearmem

#define API extern "C" __attribute__((visibility("default")))
using namespace nearmem;

API Controllers *create(size_t count, const char **names, const double *values) {
  Params params;
  for (size_t i = 0; i < count; i++) params.set(names[i], values[i]);
  return new Controllers(params);
}

API void destroy(Controllers *self) { delete self; }

API void reach(Controllers *self, size_t rows, const uint64_t *addresses, const uint64_t *sizes, int mode) {
  for (size_t i = 0; i < rows; i++)
    for (uint64_t burst = addresses[i] / BURST_BYTES; burst * BURST_BYTES < addresses[i] + sizes[i]; burst++)
      self->access(burst, Mode(mode));
}

API void begin(Controllers *self, uint64_t ahead) { self->begin(ahead); }
API void flush(Controllers *self) { self->begin(0), self->flush(); }

// Gives the cycles of the access, and the counts so far in the order of `Traffic`.
API uint64_t finish(Controllers *self, uint64_t *counts) {
  uint64_t cycles = self->finish();
  for (uint64_t count : {self->misses, self->total(&Dram::reads), self->total(&Dram::writes), self->total(&Dram::activates)})
    *counts++ = count;
  return cycles;
}

// A cache on its own, of any kind of entry. `look_up` says which of the keys missed.
API Cache *create_cache(uint64_t entries) { return new Cache(entries); }
API void destroy_cache(Cache *self) { delete self; }

API void look_up(Cache *self, size_t count, const uint64_t *keys, bool *missed) {
  for (size_t i = 0; i < count; i++) missed[i] = !self->touch(keys[i], READ, [](uint64_t) {}).hit;
}

API size_t commands(Controllers *self, const Dram::Command **first) {
  *first = self->log.data();
  return self->log.size();
}

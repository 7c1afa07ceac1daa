// The host's own way to its DRAM: a last-level cache, then controllers whose queues it keeps full.
// host.py calls the functions at the end.
#include <deque>

#include "dram.h"

namespace nearmem {

// Set-associative, write-back, least recently used out first. A line is one burst.
class Cache {
 public:
  explicit Cache(uint64_t lines) : sets_(lines / WAYS), lines_(sets_ * WAYS, EMPTY) {}

  // True on a hit. A dirty line that has to go is handed to `evict`.
  template <class Evict>
  bool touch(uint64_t burst, bool dirties, Evict evict) {
    // Real caches hash the address too, lest tables at round addresses meet in the same sets.
    uint64_t *set = &lines_[((burst / 4 * 0x9E3779B97F4A7C15u >> 24) + burst % 4) % sets_ * WAYS];
    unsigned way = 0;
    while (way < WAYS - 1 && set[way] >> 1 != burst) way++;
    bool hit = set[way] >> 1 == burst, dirty = set[way] & 1;
    if (!hit && dirty) evict(set[way] >> 1);
    std::copy_backward(set, set + way, set + way + 1);
    set[0] = burst << 1 | (dirties || (hit && dirty));
    return hit;
  }

  template <class Evict>
  void clean(Evict evict) {
    std::vector<uint64_t> dirty;
    for (uint64_t &line : lines_)
      if (line & 1) dirty.push_back(line-- >> 1);
    for (uint64_t burst : dirty) evict(burst);
  }

  bool exists() const { return sets_; }

 private:
  static constexpr unsigned WAYS = 16;
  static constexpr uint64_t EMPTY = NEVER - 1;
  uint64_t sets_;
  std::vector<uint64_t> lines_;  // the burst's number, then a dirty bit; the newest first in a set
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

class Host {
 public:
  explicit Host(const Params &params) : config_(params), cache_(params.whole("cache_bytes") / BURST_BYTES) {
    for (unsigned i = 0; i < config_.channels; i++)
      channels_.emplace_back(config_, params.whole("ranks") / config_.channels, params.whole("most_in_flight"));
    if (params.whole("logs")) channels_[0].dram.log = &log;
  }

  std::vector<Dram::Command> log;
  uint64_t hits = 0, misses = 0;

  void access(uint64_t burst, bool modifies) {
    if (cache_.exists() && cache_.touch(burst, modifies, [this](uint64_t old) { write(old); })) return void(hits++);
    misses++;
    channel_of(burst).read(within_channel(burst), modifies && !cache_.exists());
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
    now_ = std::max(now_, began_ + link_cycles());
    return now_ - began_;
  }

  uint64_t total(uint64_t Dram::*counter) const {
    uint64_t sum = 0;
    for (const Feeder &channel : channels_) sum += channel.dram.*counter;
    return sum;
  }

 private:
  // The cycles that a CXL link needs for the bursts since the last call. Reads cross it one way and
  // writes the other, and the host is taken to keep the busier direction full.
  uint64_t link_cycles() {
    uint64_t reads = total(&Dram::reads), writes = total(&Dram::writes);
    uint64_t bursts = std::max(reads - crossed_reads_, writes - crossed_writes_);
    crossed_reads_ = reads, crossed_writes_ = writes;
    return bursts ? (bursts * config_.link_burst_ps + config_.link_round_trip_ps) / config_.cycle_ps : 0;
  }

  // Pages go round the channels.
  Feeder &channel_of(uint64_t burst) { return channels_[burst / config_.page_bursts % config_.channels]; }
  uint64_t within_channel(uint64_t burst) const {
    return burst / config_.page_bursts / config_.channels * config_.page_bursts + burst % config_.page_bursts;
  }
  void write(uint64_t burst) { channel_of(burst).write(within_channel(burst)); }

  DramConfig config_;
  Cache cache_;
  std::deque<Feeder> channels_;
  uint64_t began_ = 0, now_ = 0, crossed_reads_ = 0, crossed_writes_ = 0;
};

}  // namespace nearmem

#define API extern "C" __attribute__((visibility("default")))
using namespace nearmem;

API Host *host_create(size_t count, const char **names, const double *values) {
  Params params;
  for (size_t i = 0; i < count; i++) params.set(names[i], values[i]);
  return new Host(params);
}

API void host_destroy(Host *host) { delete host; }

API void host_access(Host *host, size_t rows, const uint64_t *addresses, const uint64_t *sizes, int modifies) {
  for (size_t i = 0; i < rows; i++)
    for (uint64_t burst = addresses[i] / BURST_BYTES; burst * BURST_BYTES < addresses[i] + sizes[i]; burst++)
      host->access(burst, modifies);
}

API void host_begin(Host *host, uint64_t ahead) { host->begin(ahead); }
API void host_flush(Host *host) { host->begin(0), host->flush(); }
API uint64_t host_finish(Host *host) { return host->finish(); }

// In the order of `_COUNTERS` in host.py.
API void host_counters(Host *host, uint64_t *out) {
  for (uint64_t value : {host->total(&Dram::activates), host->total(&Dram::reads), host->total(&Dram::writes),
                         host->hits, host->misses})
    *out++ = value;
}

API size_t host_log(Host *host, const Dram::Command **commands) {
  *commands = host->log.data();
  return host->log.size();
}

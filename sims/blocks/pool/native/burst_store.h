// Memory that costs about 100 B for each 64 B burst written, however far apart they lie.
//
// SparseMemory would do, but rows are read at random, and its chained pages cost three cache
// misses a read. Here there are two, and `prefetch` hides both behind the DRAM's latency.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "dram_config.h"

namespace nearmem {

class BurstStore {
 public:
  using Burst = std::array<uint8_t, BURST_BYTES>;

  void prefetch(uint64_t number) const { __builtin_prefetch(&slots_[home(number)]); }

  const Burst &read(uint64_t number) {
    static constexpr Burst ZEROS{};
    if (!loaded_.empty()) index_loaded();
    const Burst *found = slots_[find(number)].burst;
    return found ? *found : ZEROS;
  }

  Burst &modify(uint64_t number) {
    index_loaded();
    Slot &slot = slots_[find(number)];
    if (!slot.burst) slot = {number, &(fresh() = {})};
    return *slot.burst;
  }

  void read(uint64_t address, uint8_t *to, size_t bytes) {
    for (size_t part; bytes; address += part, to += part, bytes -= part) {
      part = std::min<size_t>(bytes, BURST_BYTES - address % BURST_BYTES);
      std::memcpy(to, &read(address / BURST_BYTES)[address % BURST_BYTES], part);
    }
  }

  // The host loads one unit after another. Whole bursts are indexed only when the memory is next
  // used, which happens on the unit's own thread.
  void write(uint64_t address, const uint8_t *from, size_t bytes) {
    for (size_t part; bytes; address += part, from += part, bytes -= part) {
      part = std::min<size_t>(bytes, BURST_BYTES - address % BURST_BYTES);
      uint64_t number = address / BURST_BYTES;
      Burst &burst = part == BURST_BYTES ? *loaded_.emplace_back(Slot{number, &fresh()}).burst : modify(number);
      std::memcpy(&burst[address % BURST_BYTES], from, part);
    }
    if (loaded_.size() > MOST_UNINDEXED) index_loaded();
  }

 private:
  static constexpr size_t MOST_UNINDEXED = 1 << 20, PREFETCH_AHEAD = 32;

  struct Slot {
    uint64_t number = 0;
    Burst *burst = nullptr;
  };

  // Fibonacci hashing, with the four bursts of a 256 B row in neighbouring slots.
  size_t home(uint64_t number) const {
    return (number / 4 * 0x9E3779B97F4A7C15u >> (64 - slot_bits_)) ^ number % 4;
  }

  size_t find(uint64_t number) const {
    size_t i = home(number);
    while (slots_[i].burst && slots_[i].number != number) i = (i + 1) & (slots_.size() - 1);
    return i;
  }

  Burst &fresh() {
    if (spare_.empty()) return bursts_.emplace_back();
    Burst *burst = spare_.back();
    return spare_.pop_back(), *burst;
  }

  // A burst never moves once it is indexed, since a read that is under way points to it.
  void index_loaded() {
    make_room();
    for (size_t i = 0; i < loaded_.size(); i++) {
      if (i + PREFETCH_AHEAD < loaded_.size()) prefetch(loaded_[i + PREFETCH_AHEAD].number);
      Slot &slot = slots_[find(loaded_[i].number)];
      if (slot.burst)
        *slot.burst = *loaded_[i].burst, spare_.push_back(loaded_[i].burst);
      else
        slot = loaded_[i];
    }
    loaded_.clear();
  }

  void make_room() {
    if (2 * bursts_.size() < slots_.size()) return;
    while (2 * bursts_.size() >= size_t(1) << slot_bits_) slot_bits_++;
    std::vector<Slot> old(size_t(1) << slot_bits_);
    old.swap(slots_);
    for (const Slot &slot : old)
      if (slot.burst) slots_[find(slot.number)] = slot;
  }

  unsigned slot_bits_ = 8;
  std::vector<Slot> slots_ = std::vector<Slot>(size_t(1) << slot_bits_), loaded_;
  std::deque<Burst> bursts_;
  std::vector<Burst *> spare_;
};

}  // namespace nearmem

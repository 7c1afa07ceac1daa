// The clock loop over all instances of one block.
//
// A block's header defines `nearmem::World`, everything around its instances. It derives from
// WorldDefaults and has:
//
//   World(const Params &, unsigned units);
//   using Ports = ...;  Ports &ports(unsigned unit);           see instance.h
//   void read(unsigned unit, unsigned space, uint64_t address, void *, size_t, uint64_t now_ps);
//   void write(unsigned unit, unsigned space, uint64_t address, const void *, size_t, uint64_t now_ps);
//
// Instances run on several threads, and in any order, so within a quantum a Ports object writes
// only its own state.
// What units share is settled between quanta, in `exchange`, in instance order.
// A std::exception from any of these reaches Python as a DeviceError.
#pragma once

#include <chrono>
#include <vector>

#include "group.h"
#include "workers.h"

namespace nearmem {

struct WorldDefaults {
  // Called at the end of each quantum; never if `quantum_ps` is 0.
  void exchange(uint64_t /*now_ps*/) {}
  // False while `exchange` has work that no Ports object announces as its next event.
  bool quiet() const { return true; }
  void count(unsigned /*unit*/, Counters &) const {}
};

// In the order of `_Stop` in bus.py.
enum Stop { REACHED, INTERRUPT, PAUSED, STUCK, ASLEEP };

template <class World>
class Harness {
  using Unit = Instance<typename World::Ports>;
  using Units = Group<typename World::Ports>;
  using Clock = std::chrono::steady_clock;
  // Python gets the thread back this often, so that Ctrl-C works.
  static constexpr std::chrono::milliseconds SLICE{100};
  static constexpr uint64_t CYCLES_PER_CHECK = 4096;

 public:
  Harness(const Params &params, unsigned units)
      : world(params, units),
        period_ps_(params.whole("period_ps")),
        quantum_ps_(params.whole("quantum_ps")),
        skip_idle_(params.whole("skip_idle")),
        workers_(std::min<unsigned>(params.whole("threads"), units)) {
    // As few groups as hold the units, but one for each thread, and all about equally full.
    size_t groups = std::max<size_t>((units + Rtl::LANES - 1) / Rtl::LANES, workers_.size());
    for (unsigned i = 0; i < units; i++) {
      if (groups_.size() <= i * groups / units) groups_.push_back(std::make_unique<Units>());
      units_.push_back(&groups_.back()->add(world.ports(i), skip_idle_, params.whole("watchdog_cycles")));
      group_of_.push_back(groups_.back().get());
    }
  }

  World world;
  uint64_t now_ps = 0;
  unsigned stuck_unit = 0;

  size_t size() const { return units_.size(); }
  uint64_t period_ps() const { return period_ps_; }
  Unit &unit(unsigned index) { return *units_.at(index); }
  bool interrupts(const Unit &unit) const { return unit.irq && irq_ps(unit) <= now_ps; }

  // The unit as the host finds it now. One that stopped at its interrupt catches up first.
  Unit &visit(unsigned index) {
    Unit &visited = unit(index);
    visited.catch_up(cycle_at(now_ps));
    return visited;
  }

  // Accesses several units, each with its own row of `words`, and gives each one's AXI response.
  void access(const uint32_t *indices, size_t count, bool is_write, uint32_t address, uint32_t *words,
              size_t row_words, uint32_t *responses) {
    due_.clear();
    for (size_t i = 0; i < count; i++) due_.push_back(group_of_.at(indices[i]));
    std::sort(due_.begin(), due_.end());
    due_.erase(std::unique(due_.begin(), due_.end()), due_.end());
    for (size_t i = 0; i < count; i++) unit(indices[i]).access = {is_write, address, words + i * row_words, row_words};
    auto finish = [&] {
      for (size_t i = 0; i < count; i++) responses[i] = std::exchange(unit(indices[i]).access, {}).response;
    };
    try {
      workers_.for_each(due_.size(), [&](size_t i) { due_[i]->run_accesses(cycle_at(now_ps)); });
    } catch (...) {
      finish();  // or the units would keep pointers into `words`
      throw;
    }
    finish();
  }

  Stop run(uint64_t deadline_ps, bool stop_at_irq) {
    if (stop_at_irq && any_interrupt()) return INTERRUPT;
    auto pause = Clock::now() + SLICE;
    return quantum_ps_ ? run_in_quanta(deadline_ps, stop_at_irq, pause)
                       : run_freely(deadline_ps, stop_at_irq, pause);
  }

 private:
  uint64_t cycle_at(uint64_t time_ps) const { return time_ps == NEVER ? NEVER : time_ps / period_ps_; }
  // A register access runs a unit a little ahead of the host, so an interrupt that it has
  // already raised may lie in the host's future.
  uint64_t irq_ps(const Unit &unit) const { return (unit.irq_cycle + 1) * period_ps_; }

  bool any_interrupt() const {
    return std::any_of(units_.begin(), units_.end(), [&](auto &u) { return interrupts(*u); });
  }

  bool find_stuck() {
    for (stuck_unit = 0; stuck_unit < size(); stuck_unit++)
      if (units_[stuck_unit]->is_stuck()) return true;
    return false;
  }

  void find_due(uint64_t end, bool stop_at_irq) {
    due_.clear();
    for (auto &group : groups_)
      if (!group->run(end, stop_at_irq, 0)) due_.push_back(group.get());
  }

  // Units that share nothing each run to their own interrupt, and the host wakes at the first.
  Stop run_freely(uint64_t deadline_ps, bool stop_at_irq, Clock::time_point pause) {
    std::atomic<bool> paused{false};
    uint64_t end = cycle_at(deadline_ps);
    find_due(end, stop_at_irq);
    // Those furthest behind go first, so that all cores stay busy to the end.
    std::stable_sort(due_.begin(), due_.end(), [](Units *a, Units *b) { return a->steps < b->steps; });
    workers_.for_each(due_.size(), [&](size_t i) {
      while (!paused && !due_[i]->run(end, stop_at_irq, CYCLES_PER_CHECK))
        if (due_[i]->is_stuck() || Clock::now() > pause) paused = true;
    });
    if (paused) return find_stuck() ? STUCK : PAUSED;
    uint64_t wake_ps = deadline_ps;
    for (auto &unit : units_)
      if (stop_at_irq && unit->irq) wake_ps = std::min(wake_ps, irq_ps(*unit));
    if (wake_ps == NEVER) return ASLEEP;
    now_ps = std::max(now_ps, wake_ps);
    return stop_at_irq && any_interrupt() ? INTERRUPT : REACHED;
  }

  // Quanta end at multiples of `quantum_ps`, wherever the host's calls fall.
  Stop run_in_quanta(uint64_t deadline_ps, bool stop_at_irq, Clock::time_point pause) {
    while (now_ps < deadline_ps) {
      uint64_t boundary_ps = (now_ps / quantum_ps_ + 1) * quantum_ps_;
      if (all_asleep(stop_at_irq)) {
        if (deadline_ps == NEVER) return ASLEEP;
        if (skip_idle_) boundary_ps = std::max(boundary_ps, deadline_ps / quantum_ps_ * quantum_ps_);
      }
      now_ps = std::min(boundary_ps, deadline_ps);
      uint64_t end = cycle_at(now_ps);
      find_due(end, false);
      workers_.for_each(due_.size(), [&](size_t i) { due_[i]->run(end, false, NEVER); });
      if (now_ps == boundary_ps) world.exchange(now_ps);
      if (stop_at_irq && any_interrupt()) return INTERRUPT;
      if (find_stuck()) return STUCK;
      if (!due_.empty() && Clock::now() > pause) return PAUSED;
    }
    return REACHED;
  }

  bool all_asleep(bool stop_at_irq) {
    for (auto &unit : units_)
      if (unit->wake_cycle() != NEVER || (stop_at_irq && unit->irq)) return false;
    return world.quiet();
  }

  uint64_t period_ps_, quantum_ps_;
  bool skip_idle_;
  std::vector<std::unique_ptr<Units>> groups_;
  std::vector<Unit *> units_;
  std::vector<Units *> group_of_, due_;
  Workers workers_;
};

}  // namespace nearmem

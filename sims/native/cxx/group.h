// The instances that one model of the RTL evaluates together, one in each of its lanes.
#pragma once

#include <memory>
#include <vector>

#include "instance.h"

namespace nearmem {

// Each instance keeps its own count of cycles. One that rests or has stopped is left out of a step.
template <class Ports>
class Group {
 public:
  Group() { instances_.reserve(Rtl::LANES); }

  Instance<Ports> &add(Ports &ports, bool skip_idle, uint64_t watchdog_cycles) {
    unsigned lane = instances_.size();
    return *instances_.emplace_back(new Instance<Ports>(model_, lane, ports, skip_idle, watchdog_cycles));
  }

  uint64_t steps = 0;  // that it has taken, each for all instances that were due

  // Runs the instances in `lanes` to cycle `end`, but takes no more than `budget` steps. Returns
  // false if the budget ran out.
  bool run(uint64_t end, bool stop_at_irq, uint64_t budget, uint32_t lanes = ~0u) {
    uint32_t due = 0;
    for_each(lanes & ((1 << instances_.size()) - 1),
             [&](auto &instance, unsigned lane) { due |= instance.is_due(end, stop_at_irq) << lane; });
    if (budget) for_each(due, [](auto &instance, unsigned) { instance.begin_cycle(); });
    for (; due && budget--; steps++) {
      model_.settle(due);
      for_each(due, [&](auto &instance, unsigned lane) {
        instance.end_cycle();
        if (!instance.is_due(end, stop_at_irq))
          due &= ~(1 << lane);
        else if (budget)
          instance.begin_cycle();
      });
    }
    return !due;
  }

  // Brings the instances that have an access to cycle `now`, and then carries out their accesses.
  void run_accesses(uint64_t now) {
    uint32_t due = 0;
    for (unsigned lane = 0; lane < instances_.size(); lane++)
      due |= !instances_[lane]->access.is_done() << lane;
    run(now, false, NEVER, due);
    while (due) {
      for_each(due, [](auto &instance, unsigned) { instance.begin_access_cycle(); });
      model_.settle(due);
      for_each(due, [&](auto &instance, unsigned lane) {
        instance.end_access_cycle();
        due &= ~(instance.access.is_done() << lane);
      });
    }
  }

  bool is_stuck() const {
    return std::any_of(instances_.begin(), instances_.end(), [](auto &each) { return each->is_stuck(); });
  }

 private:
  template <class Body>
  void for_each(uint32_t lanes, Body body) {
    for (; lanes; lanes &= lanes - 1) {
      unsigned lane = Rtl::LANES > 1 ? __builtin_ctz(lanes) : 0;
      body(*instances_[lane], lane);
    }
  }

  Rtl model_;
  std::vector<std::unique_ptr<Instance<Ports>>> instances_;
};

}  // namespace nearmem

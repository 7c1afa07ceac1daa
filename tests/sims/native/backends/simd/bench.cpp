// Clocks instances on given inputs, and records every output in every cycle.
#include <memory>
#include <vector>

#include "rtl.h"

using nearmem::Rtl;

// Each array has a row for each step and instance. A row of `pins` holds every pin's bytes.
extern "C" __attribute__((visibility("default"))) void run(size_t steps, size_t count, const bool *active,
                                                           uint8_t *pins, size_t row_bytes) {
  for (size_t first = 0; first < count; first += Rtl::LANES) {
    Rtl model;
    std::vector<std::unique_ptr<Rtl>> lanes;
    while (lanes.size() < Rtl::LANES && first + lanes.size() < count) lanes.emplace_back(new Rtl(model, lanes.size()));
    for (size_t step = 0; step < steps; step++) {
      uint32_t due = 0;
      auto transfer = [&](bool outputs) {
        for (unsigned lane = 0; lane < lanes.size(); lane++) {
          size_t row = step * count + first + lane;
          due |= active[row] << lane;
          uint8_t *at = pins + row * row_bytes;
          for (unsigned i = 0; i < std::size(Rtl::PINS); at += Rtl::PINS[i++].bytes)
            if (Rtl::PINS[i].is_output == outputs && (active[row] || !outputs))
              outputs ? lanes[lane]->get_pin(i, at) : lanes[lane]->put_pin(i, at);
        }
      };
      transfer(false);
      if (!due) continue;
      model.settle(due);
      transfer(true);
      model.edge();
    }
  }
}

// Observers of one instance: a waveform, and a tape of its pins that other simulators replay.
#pragma once

#include <fstream>
#include <vector>

#include "rtl.h"
#include "support.h"

namespace nearmem {

struct Probe {
  virtual ~Probe() = default;
  // `moved_data` says whether a port other than AXI4-Lite transferred anything.
  virtual void before_edge(Rtl &, uint64_t cycle, bool moved_data) = 0;
  virtual void after_edge(Rtl &, uint64_t /*cycle*/) {}
};

// Cycles that are skipped show as a gap in the clock.
class WaveProbe : public Probe {
 public:
  WaveProbe(Rtl &model, uint64_t first_cycle, uint64_t cycles, uint64_t period_ps)
      : model_(model), first_cycle_(first_cycle), cycles_(cycles), period_ps_(period_ps) {}
  void before_edge(Rtl &, uint64_t cycle, bool) override { dump(cycle, 0); }
  void after_edge(Rtl &, uint64_t cycle) override { dump(cycle, period_ps_ / 2); }

 private:
  void dump(uint64_t cycle, uint64_t offset_ps) {
    if (cycle - first_cycle_ < cycles_) model_.dump_waves(cycle * period_ps_ + offset_ps);
  }
  Rtl &model_;
  uint64_t first_cycle_, cycles_, period_ps_;
};

// A tape is a row of one-byte codes. Below FIRST_DATA, a code is a pin's index, and its value
// follows: an input to set, or an output to expect. tape.py reads the same format.
enum TapeCode : uint8_t { FIRST_DATA = 253, SETTLE = 254, EDGE = 255 };

class TapeProbe : public Probe {
  static constexpr uint64_t CYCLES_PER_CHECK = 64;
  static_assert(std::size(Rtl::PINS) <= FIRST_DATA);

 public:
  // Records until `cycles` cycles after the first data moved.
  TapeProbe(const char *path, uint64_t cycles) : file_(path, std::ios::binary), left_(cycles) {
    if (!file_) throw std::runtime_error(std::string("cannot write ") + path);
    for (auto &pin : Rtl::PINS) last_.emplace_back(pin.bytes, 0);
  }

  void before_edge(Rtl &rtl, uint64_t, bool moved_data) override {
    if (!left_) return;
    if (moved_data && !started_) started_ = true, file_.put(char(FIRST_DATA));
    put_pins(rtl, false);
    file_.put(char(SETTLE));
    if (started_ && --left_ % CYCLES_PER_CHECK == 0) put_pins(rtl, true);
    file_.put(char(EDGE));
    if (!left_) file_.close();
  }

 private:
  // Every output, or the inputs that changed.
  void put_pins(Rtl &rtl, bool outputs) {
    for (size_t i = 0; i < last_.size(); i++) {
      std::string value(Rtl::PINS[i].bytes, 0);
      rtl.get_pin(i, value.data());
      if (Rtl::PINS[i].is_output == outputs && (outputs || value != last_[i]))
        file_.put(char(i)) << (last_[i] = value);
    }
  }

  std::ofstream file_;
  uint64_t left_;
  bool started_ = false;
  std::vector<std::string> last_;
};

// The bare clock loop: plays a stretch of tape, and returns how many cycles that was.
inline uint64_t play(Rtl &rtl, const uint8_t *tape, const uint8_t *end) {
  uint64_t cycles = 0;
  std::vector<uint8_t> value;
  for (auto &pin : Rtl::PINS) value.resize(std::max<size_t>(value.size(), pin.bytes));
  while (tape < end) {
    uint8_t code = *tape++;
    if (code == SETTLE) rtl.settle();
    if (code == EDGE) rtl.edge(), cycles++;
    if (code >= FIRST_DATA) continue;
    const auto &pin = Rtl::PINS[code];
    if (pin.is_output) {
      rtl.get_pin(code, value.data());
      if (std::memcmp(value.data(), tape, pin.bytes)) throw std::runtime_error("an output differs from the tape");
    } else {
      rtl.put_pin(code, tape);
    }
    tape += pin.bytes;
  }
  return cycles;
}

}  // namespace nearmem

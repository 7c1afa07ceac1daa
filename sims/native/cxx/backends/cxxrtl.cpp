// RtlBase over a CXXRTL model.
#include <fstream>
#include <stdexcept>

#include "design.cc"
#include "rtl_base.h"
#if NEARMEM_WAVES
#include <cxxrtl/cxxrtl_vcd.h>
#endif

namespace nearmem {

struct RtlBase::Model {
  design::p_top top;
#if NEARMEM_WAVES
  cxxrtl::vcd_writer waves;
  std::ofstream file;
#endif
};

template <size_t Bits>
static void *address(cxxrtl::value<Bits> &pin, bool) {
  return pin.data;
}

template <size_t Bits>
static void *address(cxxrtl::wire<Bits> &pin, bool is_output) {
  return is_output ? pin.curr.data : pin.next.data;
}

RtlBase::RtlBase(void **pins) : model_(new Model) {
#define PIN(name, is_output) *pins++ = address(model_->top.name, is_output);
#include "pins.inc"
}

RtlBase::~RtlBase() { delete model_; }

// If the logic settles in one pass, that pass computes the next state as well, and the edge only
// has to commit it. A waveform needs both halves of the cycle.
void RtlBase::settle(uint32_t) {
  auto &top = model_->top;
  if (NEARMEM_ONE_PASS) {
    top.eval();
  } else {
    top.p_clk.set(false);
    top.step();
  }
}

void RtlBase::edge() {
  auto &top = model_->top;
  if (NEARMEM_ONE_PASS) {
    top.commit();
  } else {
    top.p_clk.set(true);
    top.step();
  }
}

#if NEARMEM_WAVES
void RtlBase::open_waves(const char *path) {
  model_->file.open(path);
  if (!model_->file) throw std::runtime_error(std::string("cannot write ") + path);
  cxxrtl::debug_items items;
  model_->top.debug_info(&items, nullptr, "top ");
  model_->waves.timescale(1, "ps");
  model_->waves.add_without_memories(items);
}

void RtlBase::dump_waves(uint64_t time_ps) {
  model_->top.step();  // after an edge, brings the logic up to date with the registers
  model_->waves.sample(time_ps);
  model_->file << model_->waves.buffer;
  model_->waves.buffer.clear();
}
#else
void RtlBase::open_waves(const char *) { throw std::logic_error("built without waveforms"); }
void RtlBase::dump_waves(uint64_t) {}
#endif

}  // namespace nearmem

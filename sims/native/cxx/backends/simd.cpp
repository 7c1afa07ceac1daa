// RtlBase over the vector code that sims/native/backends/simd generates.
#include "lanes.h"
#include "rtl_base.h"

namespace nearmem {

#include "design.h"

struct RtlBase::Model {
  State state;
  Memories memories;
};

RtlBase::RtlBase(void **pins) : model_(new Model()) {
  initialize(model_->state, model_->memories);
#define PIN(name) *pins++ = pin_##name(model_->state);
#include "pins.inc"
}

RtlBase::~RtlBase() { delete model_; }

// One pass gives the outputs as they are before the edge, and the state as it is after it.
void RtlBase::settle(uint32_t lanes) { step(model_->state, model_->memories, from_bits(lanes)); }
void RtlBase::edge() {}

// A run with a waveform takes another backend.
void RtlBase::open_waves(const char *) { std::abort(); }
void RtlBase::dump_waves(uint64_t) {}

}  // namespace nearmem

// RtlBase over a Verilated model.
#include <stdexcept>
#include <string>

#include "Vtop.h"
#include "rtl_base.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace nearmem {

struct Context : VerilatedContext {
  Context() { threads(1), traceEverOn(VM_TRACE); }
};

struct RtlBase::Model {
  Context context;
  Vtop top{&context, ""};
#if VM_TRACE
  VerilatedVcdC waves;
#endif
};

RtlBase::RtlBase(void **pins) : model_(new Model) {
#define PIN(name) std::memset(*pins++ = &model_->top.name, 0, sizeof model_->top.name);
#include "pins.inc"
}

RtlBase::~RtlBase() { delete model_; }

// `eval_step` takes a lock and visits every scheduling region, which costs as much as a small
// block's logic. Where this Verilator has the regions as methods, only those in use are called.
template <class Top>
static auto evaluate(Top &top, bool has_new_inputs, int) -> decltype(void(top.evalIco(true))) {
  if (VL_UNLIKELY(!top.m_didInit)) return top.eval_step();
  for (bool is_first = true; has_new_inputs && top.evalIco(is_first);) is_first = false;
  do {
    while (top.evalAct()) continue;
  } while (top.evalNba());
}

template <class Top>
static void evaluate(Top &top, bool, long) {
  top.eval_step();
}

void RtlBase::settle(uint32_t) { model_->top.clk = 0, evaluate(model_->top, true, 0); }
void RtlBase::edge() { model_->top.clk = 1, evaluate(model_->top, false, 0); }

#if VM_TRACE
void RtlBase::open_waves(const char *path) {
  model_->top.trace(&model_->waves, 99);
  model_->waves.open(path);
  if (!model_->waves.isOpen()) throw std::runtime_error(std::string("cannot write ") + path);
}
void RtlBase::dump_waves(uint64_t time_ps) { model_->waves.dump(time_ps); }
#else
void RtlBase::open_waves(const char *) { throw std::logic_error("built without waveforms"); }
void RtlBase::dump_waves(uint64_t) {}
#endif

}  // namespace nearmem

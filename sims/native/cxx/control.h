// The host's end of a block's AXI4-Lite port.
#pragma once

#include "rtl.h"
#include "support.h"

namespace nearmem {

// Reads or writes consecutive words, one at a time, until one is refused.
class Access {
  static constexpr int TIMEOUT_CYCLES = 1000;

 public:
  Access() = default;
  Access(bool is_write, uint32_t address, uint32_t *words, size_t count)
      : is_write_(is_write), address_(address), word_(words), end_(words + count) {}

  unsigned response = 0;  // the first other than OKAY
  bool is_done() const { return word_ == end_ || response; }

  void drive(Rtl &rtl) const {
    if (is_write_) {
      rtl.s_axil_awaddr(address_), rtl.s_axil_awvalid(address_due_);
      rtl.s_axil_wdata(*word_), rtl.s_axil_wvalid(data_due_);
    } else {
      rtl.s_axil_araddr(address_), rtl.s_axil_arvalid(address_due_);
    }
  }

  void sample(const Rtl &rtl) {
    address_due_ &= !(is_write_ ? rtl.s_axil_awready() : rtl.s_axil_arready());
    data_due_ &= !rtl.s_axil_wready();
    if (is_write_ ? rtl.s_axil_bvalid() : rtl.s_axil_rvalid()) {
      response = is_write_ ? rtl.s_axil_bresp() : rtl.s_axil_rresp();
      if (!is_write_) *word_ = rtl.s_axil_rdata();
      word_++, address_ += 4, address_due_ = data_due_ = true, waited_ = 0;
    } else if (++waited_ == TIMEOUT_CYCLES) {
      throw std::runtime_error("no answer on AXI4-Lite");
    }
  }

 private:
  bool is_write_ = false, address_due_ = true, data_due_ = true;
  uint32_t address_ = 0, *word_ = nullptr, *end_ = nullptr;
  int waited_ = 0;
};

}  // namespace nearmem

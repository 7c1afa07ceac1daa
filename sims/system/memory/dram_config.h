// The sections `dram` and `cxl` of the machine description.
#pragma once

#include "support.h"

namespace nearmem {

constexpr unsigned BURST_BYTES = 64;

struct DramConfig {
  explicit DramConfig(const Params &params) : params_(params) {}

 private:
  Params params_;
  unsigned key(const char *name) const { return params_.whole(name); }

 public:
  double cycle_ps = params_.real("cycle_ps");
  double link_burst_ps = params_.real("link_burst_ps"), link_round_trip_ps = params_.real("link_round_trip_ps");
  double read_efficiency = params_.real("read_efficiency"), write_efficiency = params_.real("write_efficiency");
  unsigned burst_cycles = key("burst_cycles"), row_command_bus = key("row_command_bus");
  unsigned channels = key("channels"), bank_groups = key("bank_groups");
  unsigned banks_per_group = key("banks_per_group"), page_bursts = key("page_bytes") / BURST_BYTES;
  unsigned cl = key("cl"), cwl = key("cwl"), t_rcd = key("t_rcd"), t_rp = key("t_rp"), t_ras = key("t_ras");
  unsigned t_rrd_s = key("t_rrd_s"), t_rrd_l = key("t_rrd_l"), t_faw = key("t_faw");
  unsigned t_ccd_s = key("t_ccd_s"), t_ccd_l = key("t_ccd_l"), t_ccd_l_wr = key("t_ccd_l_wr");
  unsigned t_wtr_s = key("t_wtr_s"), t_wtr_l = key("t_wtr_l"), t_wr = key("t_wr"), t_rtp = key("t_rtp");
  unsigned t_rtrs = key("t_rtrs"), t_rfc = key("t_rfc"), t_refi = key("t_refi");
  unsigned read_queue = key("read_queue"), write_buffer = key("write_buffer"), bank_queue = key("bank_queue");
};

}  // namespace nearmem

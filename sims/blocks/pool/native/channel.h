// The memory channel between the host and its pooling units' command and result streams.
//
// Once a quantum, the host learns how full each unit's two buffers are, and deals out the
// channel's bursts for the next quantum. So every byte waits in the host or in the RTL's buffers.
#pragma once

#include <deque>
#include <tuple>

#include "rank.h"

namespace nearmem {

// One direction of one unit: the bursts that may cross, and from which of the unit's cycles.
class Slots {
 public:
  uint64_t limit = 0;  // bursts since reset that the unit was last known to be ready for
  uint64_t granted = 0, beats = 0;

  void grant(uint64_t cycle) { cycles_.push_back(cycle), granted++; }
  uint64_t next_cycle() const { return cycles_.empty() ? NEVER : cycles_.front(); }
  uint64_t bursts() const { return beats / BURST_BEATS; }
  void count_beat() {
    if (++beats % BURST_BEATS == 0) cycles_.pop_front();
  }

 private:
  std::deque<uint64_t> cycles_;
};

class StreamPort {
 public:
  Slots commands, results;

  void send(const uint8_t *packet, size_t bytes, uint64_t number) {
    if (!bytes || bytes % BURST_BYTES) throw std::runtime_error("a command packet must be whole 64 B bursts");
    packets_.emplace_back(packet, packet + bytes), queued_bursts_ += bytes / BURST_BYTES;
    ends_.emplace_back(queued_bursts_, number);
  }

  void receive(uint8_t *to, size_t bytes) {
    if (bytes > received_.size() - taken_) throw std::runtime_error("a read of results that have not come");
    std::memcpy(to, received_.data() + taken_, bytes), taken_ += bytes;
    if (taken_ * 2 > received_.size()) received_.erase(received_.begin(), received_.begin() + taken_), taken_ = 0;
  }

  bool has_ungranted_commands() const { return commands.granted < queued_bursts_; }
  uint64_t commands_wanted() const { return std::min(commands.limit, queued_bursts_) - commands.granted; }
  // The least goes first: a unit that is about to run dry, and then the one with the oldest packet.
  std::tuple<bool, bool, uint64_t> urgency() {
    while (!ends_.empty() && ends_.front().first <= commands.granted) ends_.pop_front();
    return {!commands_wanted(), most_room_ - room_ >= LOW_BURSTS, ends_.empty() ? NEVER : ends_.front().second};
  }
  uint64_t results_wanted() const { return results.limit - results.granted; }

  void drive(Rtl &rtl, uint64_t cycle) {
    rtl.command_tvalid(command_valid_ = commands.next_cycle() <= cycle);
    rtl.result_tready(result_ready_ = results.next_cycle() <= cycle);
    if (!command_valid_) return;
    rtl.put_command_tdata(packets_.front().data() + sent_);
    rtl.command_tlast(sent_ + BEAT_BYTES == packets_.front().size());
  }

  bool sample(Rtl &rtl) {
    most_room_ = std::max(most_room_, room_ = rtl.command_room());
    commands.limit = std::max(commands.limit, commands.bursts() + room_);
    results.limit = std::max(results.limit, results.bursts() + rtl.result_level());
    bool command = command_valid_ && rtl.command_tready(), result = result_ready_ && rtl.result_tvalid();
    if (command) {
      commands.count_beat();
      if ((sent_ += BEAT_BYTES) == packets_.front().size()) packets_.pop_front(), sent_ = 0;
    }
    if (result) {
      results.count_beat();
      received_.resize(received_.size() + BEAT_BYTES);
      rtl.get_result_tdata(received_.data() + received_.size() - BEAT_BYTES);
    }
    return command || result;
  }

 private:
  static constexpr uint64_t LOW_BURSTS = 8;

  std::deque<std::vector<uint8_t>> packets_;
  std::deque<std::pair<uint64_t, uint64_t>> ends_;  // of each packet: the bursts so far, and its number
  std::vector<uint8_t> received_;
  uint64_t queued_bursts_ = 0, room_ = 0, most_room_ = 0;
  size_t sent_ = 0, taken_ = 0;
  bool command_valid_ = false, result_ready_ = false;
};

// The CXL link that all channels share. Each direction carries bursts in the order of asking.
// Without an expander both of its times are zero, and it delays nothing.
class ExpanderLink {
 public:
  explicit ExpanderLink(const DramConfig &config)
      : burst_ps_(config.link_burst_ps), one_way_ps_(config.link_round_trip_ps / 2) {}

  // When a burst that its channel has carried by `ready_ps` will have crossed the link too.
  double cross(bool is_result, double ready_ps) {
    if (!burst_ps_) return ready_ps;
    free_ps_[is_result] = std::max(free_ps_[is_result] + burst_ps_, ready_ps);
    return free_ps_[is_result] + one_way_ps_;
  }

 private:
  double burst_ps_, one_way_ps_, free_ps_[2] = {};
};

// Results and commands take turns. Among hungry units the oldest command goes first, so that one
// unit can start while the next still waits for its gradients. The data bus rests for tRTRS whenever
// it passes to another stream, and the host's controller is as efficient here as for its own rows.
class Channel {
 public:
  Channel(const DramConfig &config, uint64_t period_ps)
      : cycle_ps_(config.cycle_ps),
        burst_cycles_{config.burst_cycles / config.write_efficiency, config.burst_cycles / config.read_efficiency},
        period_ps_(period_ps),
        gap_cycles_(config.t_rtrs) {}

  void attach(StreamPort &port) { ports_.push_back(&port); }

  void deal(uint64_t start_ps, uint64_t end_ps, ExpanderLink &link) {
    uint64_t end = end_ps / cycle_ps_;
    free_ = std::max<double>(free_, uint64_t(start_ps / cycle_ps_));
    size_t streams = 2 * ports_.size();
    for (size_t passed = 0; passed < streams && free_ < end; turn_ = (turn_ + 1) % streams) {
      bool is_result = turn_ % 2;
      size_t unit = is_result ? turn_ / 2 : most_urgent(), stream = 2 * unit + is_result;
      StreamPort &port = *ports_[unit];
      uint64_t bursts = std::min(is_result ? port.results_wanted() : port.commands_wanted(), TURN_BURSTS);
      passed = bursts ? 0 : passed + 1;
      if (bursts && owner_ != stream) free_ += gap_cycles_, owner_ = stream;
      while (bursts--) {
        free_ += burst_cycles_[is_result];
        (is_result ? port.results : port.commands).grant(link.cross(is_result, free_ * cycle_ps_) / period_ps_);
      }
    }
  }

 private:
  static constexpr uint64_t TURN_BURSTS = 8;

  size_t most_urgent() {
    auto is_before = [](StreamPort *a, StreamPort *b) { return a->urgency() < b->urgency(); };
    return std::min_element(ports_.begin(), ports_.end(), is_before) - ports_.begin();
  }

  double cycle_ps_, burst_cycles_[2], free_ = 0;
  uint64_t period_ps_, gap_cycles_;
  std::vector<StreamPort *> ports_;
  size_t turn_ = 0, owner_ = 0;
};

}  // namespace nearmem

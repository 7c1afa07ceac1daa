// One PCIe link, with the device's PCIe core at its near end.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "rtl.h"
#include "tlp.h"

namespace nearmem {

// One direction of a link. It carries one TLP at a time.
class Wire {
  static constexpr unsigned FRAMING_BYTES = 8;  // start, sequence number and link CRC

 public:
  Wire(const Params &params, uint64_t seed)
      : fs_per_byte_(params.whole("fs_per_byte")), jitter_ps_(params.whole("jitter_ps")), random_(seed) {}

  uint64_t free_ps = 0;

  uint64_t duration_ps(unsigned tlp_bytes) const { return ((tlp_bytes + FRAMING_BYTES) * fs_per_byte_ + 500) / 1000; }

  // Returns when the TLP's last byte has left.
  uint64_t carry(uint64_t ready_ps, unsigned tlp_bytes) {
    bool was_idle = ready_ps > free_ps;
    free_ps = std::max(free_ps, ready_ps) + duration_ps(tlp_bytes);
    // Short transfers meet stalls too, and long ones still finish.
    if (jitter_ps_ && !random_.below(was_idle ? 8 : 256)) free_ps += random_.below(jitter_ps_);
    return free_ps;
  }

 private:
  uint64_t fs_per_byte_, jitter_ps_;
  Random random_;
};

// Flow control for one type of request.
class Credits {
 public:
  Credits(unsigned headers, unsigned bytes) : headers_(headers), bytes_(bytes) {}

  bool cover(unsigned bytes, uint64_t now_ps) {
    for (; !returns_.empty() && returns_.front().at_ps <= now_ps; returns_.pop_front())
      headers_++, bytes_ += returns_.front().bytes;
    return headers_ && bytes_ >= bytes;
  }
  void spend(unsigned bytes) { headers_--, bytes_ -= in_credits(bytes); }
  void give_back(unsigned bytes, uint64_t at_ps) { returns_.push_back({at_ps, in_credits(bytes)}); }

 private:
  static unsigned in_credits(unsigned bytes) { return (bytes + 15) / 16 * 16; }
  struct Return {
    uint64_t at_ps;
    unsigned bytes;
  };
  unsigned headers_, bytes_;
  std::deque<Return> returns_;
};

// It serves the engine's TLP ports, and throws at a TLP that breaks PCIe's rules. The root complex
// takes requests from `in_flight` and answers through `answer`.
class Link {
  static constexpr unsigned BEAT_BYTES = Rtl::rx_tdata_bits / 8;
  static constexpr unsigned TAGS = 256, LARGEST_TLP_BYTES = 4096;

 public:
  struct Sent {
    Request request;
    uint64_t arrival_ps;
  };

  Link(const Params &params, uint64_t seed)
      : up(params, seed),
        down(params, seed + 1),
        posted(params.whole("header_credits"), params.whole("posted_credit_bytes")),
        non_posted(params.whole("header_credits"), 0),
        period_ps_(params.whole("period_ps")),
        one_way_ps_(params.whole("one_way_ps")),
        max_payload_bytes_(params.whole("max_payload_bytes")),
        max_read_bytes_(params.whole("max_read_bytes")),
        free_blocks_(params.whole("completion_buffer_bytes") / 64) {
    // The core gathers a write while the one before is on the wire. Reads may queue for longer,
    // which gives them priority.
    write_window_ps_ = (max_payload_bytes_ / BEAT_BYTES + 2) * period_ps_;
    read_window_ps_ = write_window_ps_ + up.duration_ps(16 + max_payload_bytes_) + 2 * period_ps_;
  }

  Wire up, down;
  Credits posted, non_posted;
  std::deque<Sent> in_flight;
  uint64_t performed_ps = 0;  // when the writes that have arrived will all be in their memories
  uint64_t noticed_ps = 0;    // the arrival of the last write that the engine has been told of

  // The payload of the oldest write in flight, from its first word.
  const uint8_t *payload() const { return payloads_.data() + payload_start_; }
  void drop_payload(unsigned bytes) { payload_start_ += bytes; }

  // Where the data for a read is to be put, from its first word.
  uint8_t *read_data(unsigned tag) { return reads_[tag].data; }
  void answer(const Completion &completion, uint64_t ready_ps) {
    // Nearly all come in order, so a search from the back beats a heap.
    if (answers_.empty() || answers_.back().ready_ps <= ready_ps) return answers_.push_back({ready_ps, completion});
    auto earlier = std::find_if(answers_.rbegin(), answers_.rend(), [&](auto &each) { return each.ready_ps <= ready_ps; });
    answers_.insert(earlier.base(), {ready_ps, completion});
  }

  void drive(Rtl &rtl, uint64_t cycle) {
    uint64_t now_ps = cycle * period_ps_;
    rtl.tx_read_tready(takes_read_ = up.free_ps <= now_ps + read_window_ps_ && non_posted.cover(0, now_ps));
    takes_write_ = write_bytes_left_ || (up.free_ps <= now_ps + write_window_ps_ && posted.cover(max_payload_bytes_, now_ps));
    rtl.tx_write_tready(takes_write_);
    rtl.tx_ordered(gives_notice(now_ps));
    if (!offers_beat_) offer_beat(rtl, now_ps);
    rtl.rx_tvalid(offers_beat_);
  }

  bool sample(Rtl &rtl, uint64_t cycle) {
    bool read = takes_read_ && rtl.tx_read_tvalid(), write = takes_write_ && rtl.tx_write_tvalid();
    bool received = offers_beat_ && rtl.rx_tready();
    if (received) finish_beat();
    if (read) take_read(rtl, cycle * period_ps_);
    if (write) take_write_beat(rtl, cycle * period_ps_);
    return read || write || received;
  }

  uint64_t next_event(uint64_t cycle) const {
    if (beats_left_ || !answers_.empty()) return cycle;
    return notices_.empty() ? NEVER : std::max(cycle, (notices_.front().due_ps + period_ps_ - 1) / period_ps_);
  }

 private:
  struct Read {
    unsigned blocks = 0;  // 0 while the tag is free
    unsigned delivered_bytes;
    uint8_t data[LARGEST_TLP_BYTES + BEAT_BYTES] = {};
  };
  struct Answer {
    uint64_t ready_ps;
    Completion completion;
  };

  struct Notice {
    uint64_t due_ps;
    bool has_arrived = false;
  };

  // An interrupt travels behind the writes, and then waits with them for a busy memory.
  bool gives_notice(uint64_t now_ps) {
    if (notices_.empty() || notices_.front().due_ps > now_ps) return false;
    Notice &notice = notices_.front();
    if (!std::exchange(notice.has_arrived, true)) {
      noticed_ps = notice.due_ps, notice.due_ps = performed_ps;
      if (performed_ps > now_ps) return false;
    }
    notices_.pop_front();
    return true;
  }

  void send(const Request &request, uint64_t now_ps) {
    unsigned bytes = request.header_bytes() + (request.is_write ? 4 * request.dwords : 0);
    in_flight.push_back({request, up.carry(now_ps, bytes) + one_way_ps_});
  }

  void take_read(Rtl &rtl, uint64_t now_ps) {
    Header header;
    rtl.get_tx_read_theader(&header);
    Request request = Request::parse(header);
    Read &read = reads_[request.tag];
    if (request.is_write || 4 * request.dwords > max_read_bytes_) throw std::runtime_error("a read exceeds MRRS");
    if (read.blocks) throw std::runtime_error("a tag was used again before its answer came: is pcie.completion_timeout_us too short?");
    if (request.blocks() > free_blocks_) throw std::runtime_error("a read has no room for its answer");
    free_blocks_ -= read.blocks = request.blocks();
    read.delivered_bytes = 0;
    non_posted.spend(0);
    send(request, now_ps);
  }

  uint8_t *room_for_beat() {
    if (payload_end_ + BEAT_BYTES > payloads_.size()) {
      payload_end_ -= payload_start_;
      std::memmove(payloads_.data(), payload(), payload_end_);
      payload_start_ = 0;
      payloads_.resize(std::max(payloads_.size(), 4 * (payload_end_ + BEAT_BYTES)));
    }
    return payloads_.data() + payload_end_;
  }

  void take_write_beat(Rtl &rtl, uint64_t now_ps) {
    if (!write_bytes_left_) {
      Header header;
      rtl.get_tx_write_theader(&header);
      write_ = Request::parse(header), notifies_ = rtl.tx_write_tnotify();
      write_bytes_left_ = 4 * write_.dwords;
      if (!write_.is_write || write_bytes_left_ > max_payload_bytes_) throw std::runtime_error("a write exceeds MPS");
      posted.spend(write_bytes_left_);
    }
    unsigned bytes = std::min(write_bytes_left_, BEAT_BYTES);
    rtl.get_tx_write_tdata(room_for_beat());
    payload_end_ += bytes, write_bytes_left_ -= bytes;
    if (bool(rtl.tx_write_tlast()) != !write_bytes_left_) throw std::runtime_error("a write's beats do not match its length");
    if (write_bytes_left_) return;
    send(write_, now_ps);
    if (notifies_) notices_.push_back({in_flight.back().arrival_ps});
  }

  void offer_beat(Rtl &rtl, uint64_t now_ps) {
    if (!beats_left_) {
      if (answers_.empty() || answers_.front().ready_ps > now_ps) return;
      completion_ = answers_.front().completion;
      received_ps_ = down.carry(answers_.front().ready_ps, Completion::HEADER_BYTES + 4 * completion_.dwords());
      answers_.pop_front();
      beats_left_ = std::max(1u, (4 * completion_.dwords() + BEAT_BYTES - 1) / BEAT_BYTES);
      Read &read = reads_[completion_.tag];
      beat_ = read.data + read.delivered_bytes;
      read.delivered_bytes += 4 * completion_.dwords();
      Header header = completion_.header();
      rtl.put_rx_theader(&header);
    }
    // The core checks a TLP's CRC before it passes any of it on.
    if (received_ps_ > now_ps) return;
    rtl.put_rx_tdata(beat_), rtl.rx_tlast(beats_left_ == 1);
    offers_beat_ = true;
  }

  void finish_beat() {
    offers_beat_ = false, beat_ += BEAT_BYTES;
    if (!--beats_left_ && completion_.is_last()) free_blocks_ += std::exchange(reads_[completion_.tag].blocks, 0);
  }

  uint64_t period_ps_, one_way_ps_, read_window_ps_, write_window_ps_;
  unsigned max_payload_bytes_, max_read_bytes_, free_blocks_;
  bool takes_read_ = false, takes_write_ = false;

  Request write_{};
  unsigned write_bytes_left_ = 0;
  bool notifies_ = false;
  std::vector<uint8_t> payloads_ = std::vector<uint8_t>(BEAT_BYTES);
  size_t payload_start_ = 0, payload_end_ = 0;
  std::deque<Notice> notices_;

  std::vector<Read> reads_{TAGS};
  std::deque<Answer> answers_;
  uint64_t received_ps_ = 0;
  Completion completion_{};
  const uint8_t *beat_ = nullptr;
  unsigned beats_left_ = 0;
  bool offers_beat_ = false;
};

}  // namespace nearmem

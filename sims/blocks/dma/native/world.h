// What surrounds the DMA engines: for each a memory and a link, and one root complex for all.
#pragma once

#include "axi_memory.h"
#include "harness.h"
#include "link.h"

namespace nearmem {

// Device memory has a fixed latency, and with jitter an occasional longer one.
struct DeviceTiming : FixedLatency {
  uint64_t jitter_cycles;
  Random random;
  uint64_t first_beat(uint64_t cycle, uint64_t address, unsigned beats, bool is_write) {
    uint64_t stall = jitter_cycles && !random.below(256) ? random.below(jitter_cycles) : 0;
    return FixedLatency::first_beat(cycle, address, beats, is_write) + stall;
  }
};

struct Device {
  static constexpr unsigned ADDRESS_BITS = Rtl::m_axi_araddr_bits;

  Device(const Params &params, uint64_t seed)
      : link(params, seed),
        memory({{params.whole("device_latency_cycles")}, params.whole("jitter_ps") / params.whole("period_ps"), Random(seed + 2)},
               uint64_t(1) << ADDRESS_BITS, 256) {}

  Link link;
  AxiMemory<DeviceTiming> memory;

  void drive(Rtl &rtl, uint64_t cycle) { link.drive(rtl, cycle), memory.drive(rtl, cycle); }
  bool sample(Rtl &rtl, uint64_t cycle) { return int(link.sample(rtl, cycle)) | int(memory.sample(rtl, cycle)); }
  uint64_t next_event(uint64_t cycle) const { return std::min(link.next_event(cycle), memory.next_event(cycle)); }
};

// The root complex serves requests in the order of their arrival, between quanta. A quantum is no
// longer than the way there, or the way back, so that no request or answer is ever late.
//
// Bytes are read or written as a request arrives. The bandwidth of host memory, or of a peer's
// link, then decides when its answer leaves and its credit returns.
class World : public WorldDefaults {
  static constexpr unsigned HOST_SPACE = 0;

 public:
  using Ports = Device;

  World(const Params &params, unsigned units)
      : one_way_ps_(params.whole("one_way_ps")),
        jitter_ps_(params.whole("jitter_ps")),
        line_ps_{params.real("read_line_ps"), params.real("write_line_ps")},
        activate_ps_(params.real("activate_ps")),
        peer_window_(params.whole("peer_window")),
        max_payload_bytes_(params.whole("max_payload_bytes")),
        random_(params.whole("seed")) {
    for (unsigned i = 0; i < units; i++) devices_.push_back(std::make_unique<Device>(params, params.whole("seed") << 16 | (i + 1) << 2));
  }

  Ports &ports(unsigned unit) { return *devices_[unit]; }

  void read(unsigned unit, unsigned space, uint64_t address, void *to, size_t bytes, uint64_t now_ps) {
    memory(unit, space, now_ps).read(address, to, bytes);
  }
  void write(unsigned unit, unsigned space, uint64_t address, const void *from, size_t bytes, uint64_t now_ps) {
    memory(unit, space, now_ps).write(address, from, bytes);
  }

  void exchange(uint64_t now_ps) {
    served_ps_ = now_ps;
    while (Link *link = first_to_arrive(now_ps)) {
      auto &[request, arrival_ps] = link->in_flight.front();
      request.is_write ? serve_write(*link, request, arrival_ps) : serve_read(*link, request, arrival_ps);
      link->in_flight.pop_front();
    }
  }

  bool quiet() const {
    return std::all_of(devices_.begin(), devices_.end(), [](auto &device) { return device->link.in_flight.empty(); });
  }

 private:
  // The host may look in the middle of a quantum. And a register access runs an engine a little
  // ahead of it: whatever interrupt it may have acknowledged, it must find the completion.
  SparseMemory &memory(unsigned unit, unsigned space, uint64_t now_ps) {
    now_ps = std::max(now_ps, devices_.at(unit)->link.noticed_ps);
    if (now_ps > served_ps_) exchange(now_ps);
    return space == HOST_SPACE ? host_ : devices_.at(unit)->memory.bytes;
  }

  Link *first_to_arrive(uint64_t now_ps) {
    Link *first = nullptr;
    uint64_t before_ps = now_ps + 1;
    for (auto &device : devices_) {
      auto &in_flight = device->link.in_flight;
      if (!in_flight.empty() && in_flight.front().arrival_ps < before_ps)
        first = &device->link, before_ps = in_flight.front().arrival_ps;
    }
    return first;
  }

  Device *peer_at(uint64_t address) {
    uint64_t number = (address - peer_window_) >> Device::ADDRESS_BITS;
    return number < devices_.size() ? devices_[number].get() : nullptr;
  }
  static uint64_t within_peer(uint64_t address) { return address % (uint64_t(1) << Device::ADDRESS_BITS); }

  // The engines' port on the host's memory. They come first there, so only they are in its queue.
  uint64_t use_host_memory(const Request &request, uint64_t arrival_ps) {
    double start_ps = std::max<double>(host_free_ps_, arrival_ps);
    host_free_ps_ = start_ps + std::max(request.blocks() * line_ps_[request.is_write], activate_ps_);
    return start_ps;
  }

  void serve_write(Link &link, const Request &request, uint64_t arrival_ps) {
    const uint8_t *bytes = link.payload() + request.address % 4;
    uint64_t done_ps = arrival_ps;
    if (request.address < peer_window_) {
      host_.write(request.address, bytes, request.bytes);
      done_ps = use_host_memory(request, arrival_ps);
    } else if (Device *peer = peer_at(request.address)) {
      peer->memory.bytes.write(within_peer(request.address), bytes, request.bytes);
      done_ps = peer->link.down.carry(arrival_ps, request.header_bytes() + 4 * request.dwords);
    }
    link.performed_ps = std::max(link.performed_ps, done_ps);
    link.drop_payload(4 * request.dwords);
    link.posted.give_back(4 * request.dwords, done_ps + one_way_ps_);
  }

  void serve_read(Link &link, const Request &request, uint64_t arrival_ps) {
    uint8_t *bytes = link.read_data(request.tag) + request.address % 4;
    link.non_posted.give_back(0, arrival_ps + one_way_ps_);
    if (request.address < peer_window_) {
      host_.read(request.address, bytes, request.bytes);
      answer(link, request, use_host_memory(request, arrival_ps), nullptr);
    } else if (Device *peer = peer_at(request.address)) {
      peer->memory.bytes.read(within_peer(request.address), bytes, request.bytes);
      peer->link.down.carry(arrival_ps, request.header_bytes());
      answer(link, request, arrival_ps, &peer->link.up);
    } else {
      link.answer(completion(request, request.address, 0, request.bytes), arrival_ps + one_way_ps_);
    }
  }

  // In pieces of up to MPS, each of which but the last ends on a multiple of 64 B.
  void answer(Link &link, const Request &request, uint64_t ready_ps, Wire *from_peer) {
    uint64_t address = request.address;
    for (unsigned due = request.bytes; due;) {
      unsigned limit = max_payload_bytes_;
      if (jitter_ps_) {
        limit = 64 * (1 + random_.below(limit / 64));
        if (!random_.below(4)) ready_ps += random_.below(jitter_ps_) / request.blocks();
      }
      unsigned bytes = address % 4 + due <= limit ? due : limit - address % 64;
      Completion piece = completion(request, address, bytes, due);
      // A peer is a link further away than host memory is.
      uint64_t leaves_ps = from_peer ? from_peer->carry(ready_ps, Completion::HEADER_BYTES + 4 * piece.dwords()) + 2 * one_way_ps_ : ready_ps;
      link.answer(piece, leaves_ps + one_way_ps_);
      address += bytes, due -= bytes;
    }
  }

  static Completion completion(const Request &request, uint64_t address, unsigned bytes, unsigned due) {
    return {uint16_t(request.tag), uint16_t(request.requester_id), uint16_t(address % 128), uint16_t(bytes), uint16_t(due)};
  }

  uint64_t one_way_ps_, jitter_ps_;
  double line_ps_[2], activate_ps_, host_free_ps_ = 0;
  uint64_t peer_window_;
  unsigned max_payload_bytes_;
  Random random_;
  std::vector<std::unique_ptr<Device>> devices_;
  SparseMemory host_;
  uint64_t served_ps_ = 0;
};

}  // namespace nearmem

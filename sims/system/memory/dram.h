// One DRAM channel and its controller: open pages, first-ready scheduling, staggered refresh.
//
// It moves no data, and jumps from one command to the next rather than counting cycles. Time is
// in DRAM clock cycles, and an address counts 64 B bursts. From the top, an address holds the
// row, the rank, the bank, the bank group and the column.
#pragma once

#include <array>
#include <vector>

#include "dram_config.h"

namespace nearmem {

class Dram {
 public:
  // In the order of `Command` in controllers.py.
  enum Kind : unsigned { ACTIVATE, READ, WRITE, PRECHARGE, PRECHARGE_ALL, REFRESH };
  struct Command {
    uint64_t cycle, kind, rank, group, bank, row;
  };

  Dram(const DramConfig &config, unsigned ranks)
      : t_(config),
        rank_banks_(t_.bank_groups * t_.banks_per_group),
        banks_(ranks * rank_banks_),
        plans_(banks_.size()),
        gates_(ranks * t_.bank_groups * BANK_KINDS),
        ranks_(ranks),
        refresh_due_(t_.t_refi / ranks) {
    for (unsigned i = 0; i < banks_.size(); i++) {
      banks_[i].rank = i / rank_banks_;
      banks_[i].group = banks_[i].rank * t_.bank_groups + i % t_.bank_groups;
    }
  }

  uint64_t activates = 0, reads = 0, writes = 0;
  std::vector<Command> *log = nullptr;

  uint64_t now() const { return now_; }
  bool empty() const { return !at_banks_ && waiting_reads_.empty() && waiting_writes_.empty(); }
  bool accepts(bool is_write) const {
    return is_write ? waiting_writes_.size() < t_.write_buffer : waiting_reads_.size() < t_.read_queue;
  }
  // The cycle of the next command, if no request arrives before it.
  uint64_t next_cycle() const { return std::max(now_, std::min(ready_, refresh_cycle())); }

  void request(uint64_t burst, bool is_write, uint32_t token) {
    uint64_t page = burst / t_.page_bursts;
    Request request{page / banks_.size(), token, uint16_t(page % banks_.size()), is_write};
    if (!is_write && !writes_to_drain_ && has_room(request)) return admit(request);
    (is_write ? waiting_writes_ : waiting_reads_).push_back(request);
    if (is_write) refill();
  }

  // Issues the commands before cycle `end`. For each read or write, calls
  // `served(token, is_write, cycle)` with the cycle in which its data will have crossed the bus.
  template <class Served>
  void run_until(uint64_t end, Served served) {
    while (next_cycle() < end) {
      now_ = next_cycle();
      if (refresh_cycle() <= now_)
        continue_refresh();
      else
        issue(choose(), served);
    }
    now_ = std::max(now_, end);
  }

 private:
  static constexpr unsigned BANK_KINDS = 4;  // the commands that go to a single bank
  static constexpr uint64_t CLOSED = NEVER;
  // From read data to write data: a cycle to turn the bus round, and one of write preamble.
  static constexpr unsigned READ_TO_WRITE_CYCLES = 2;
  // Hits may overtake an older miss only until the open row has served this many.
  static constexpr unsigned OVERTAKING_HITS = 16;

  struct Request {
    uint64_t row;
    uint32_t token;
    uint16_t bank;
    bool is_write;
  };
  struct Bank {
    std::vector<Request> queue;
    uint64_t open_row = CLOSED, activate_from = 0, access_from = 0, precharge_from = 0;
    unsigned rank = 0, group = 0, hits = 0;
  };
  // A bank's next command. `gate` picks the limit that its rank's other banks have put on it.
  struct Plan {
    uint64_t from = NEVER;
    unsigned gate = 0, request = 0;
  };
  struct Rank {
    std::array<uint64_t, 4> window_ends{};  // of its last four activates
    unsigned oldest = 0;
    // For each kind of command: when the data bus allows it, and when all else first does.
    std::array<uint64_t, BANK_KINDS> bus_from{}, earliest{NEVER, NEVER, NEVER, NEVER};
    uint64_t ready = NEVER;
  };

  static void raise(uint64_t &limit, uint64_t cycle) { limit = std::max(limit, cycle); }
  static void lower(uint64_t &limit, uint64_t cycle) { limit = std::min(limit, cycle); }
  uint64_t &gate(unsigned group, Kind kind) { return gates_[group * BANK_KINDS + kind]; }

  // The first cycle in which a bank's next command breaks no rule.
  uint64_t ready_cycle(const Plan &plan, const Rank &rank) const {
    return std::max(std::max(plan.from, gates_[plan.gate]), rank.bus_from[plan.gate % BANK_KINDS]);
  }

  // After a change within a rank. Commands to other ranks move only its `bus_from`.
  void survey(unsigned number) {
    std::array<uint64_t, BANK_KINDS> earliest{NEVER, NEVER, NEVER, NEVER};
    for (unsigned i = number * rank_banks_, end = i + rank_banks_; i < end; i++)
      lower(earliest[plans_[i].gate % BANK_KINDS], std::max(plans_[i].from, gates_[plans_[i].gate]));
    ranks_[number].earliest = earliest;
    ready_ = NEVER;
    for (Rank &rank : ranks_) {
      rank.ready = NEVER;
      for (unsigned kind = 0; kind < BANK_KINDS; kind++)
        lower(rank.ready, std::max(rank.earliest[kind], rank.bus_from[kind]));
      lower(ready_, rank.ready);
    }
  }

  // Of the banks whose command can go now, the first in round-robin order.
  unsigned choose() const {
    for (unsigned i = turn_;; i %= banks_.size()) {
      const Rank &rank = ranks_[banks_[i].rank];
      unsigned end = (banks_[i].rank + 1) * rank_banks_;
      for (; rank.ready <= now_ && i < end; i++)
        if (ready_cycle(plans_[i], rank) <= now_) return i;
      i = end;
    }
  }

  void plan(unsigned index) {
    const Bank &bank = banks_[index];
    auto next = [&](Kind kind, uint64_t from, unsigned request = 0) {
      plans_[index] = {from, bank.group * BANK_KINDS + kind, request};
    };
    if (bank.queue.empty()) return next(ACTIVATE, NEVER);
    if (bank.open_row == CLOSED) return next(ACTIVATE, bank.activate_from);
    size_t reach = bank.hits < OVERTAKING_HITS ? bank.queue.size() : 1;
    for (unsigned i = 0; i < reach; i++)
      if (bank.queue[i].row == bank.open_row) return next(bank.queue[i].is_write ? WRITE : READ, bank.access_from, i);
    next(PRECHARGE, bank.precharge_from);
  }

  bool has_room(const Request &request) const { return banks_[request.bank].queue.size() < t_.bank_queue; }

  void admit(const Request &request) {
    Bank &bank = banks_[request.bank];
    bank.queue.push_back(request), at_banks_++;
    Plan old = plans_[request.bank], &planned = plans_[request.bank];
    plan(request.bank);
    if (planned.gate != old.gate || planned.from != old.from) survey(bank.rank);
  }

  // Moves up to `most` of `waiting` to their banks, oldest first, and returns how many.
  size_t admit_from(std::vector<Request> &waiting, size_t most) {
    size_t kept = 0, moved = 0;
    for (const Request &request : waiting)
      if (moved < most && has_room(request))
        admit(request), moved++;
      else
        waiting[kept++] = request;
    waiting.resize(kept);
    return moved;
  }

  // Writes go to the banks in batches, when their buffer is full or there is nothing else to do.
  void refill() {
    bool is_time = !accepts(true) || (!at_banks_ && waiting_reads_.empty());
    if (!writes_to_drain_ && is_time) writes_to_drain_ = waiting_writes_.size();
    if (writes_to_drain_) writes_to_drain_ -= admit_from(waiting_writes_, writes_to_drain_);
    if (!writes_to_drain_) admit_from(waiting_reads_, SIZE_MAX);
  }

  template <class Served>
  void issue(unsigned index, Served served) {
    Bank &bank = banks_[index];
    Kind kind = Kind(plans_[index].gate % BANK_KINDS);
    Request request = bank.queue[plans_[index].request];
    if (log)
      log->push_back({now_, kind, bank.rank, index % t_.bank_groups, index % rank_banks_ / t_.bank_groups, request.row});
    if (kind == ACTIVATE) {
      activate(bank, request.row);
    } else if (kind == PRECHARGE) {
      bank.open_row = CLOSED, raise(bank.activate_from, now_ + t_.t_rp);
    } else {
      for (Kind next : {READ, WRITE}) raise_rank(bank, next, now_ + t_.t_ccd_s, now_ + t_.t_ccd_l);
      bank.queue.erase(bank.queue.begin() + plans_[index].request), bank.hits++, at_banks_--;
      served(request.token, request.is_write, kind == READ ? read(bank) : write(bank));
    }
    occupy_command_bus(kind), turn_ = (index + 1) % banks_.size();
    plan(index), survey(bank.rank);
    if (kind == READ || kind == WRITE) refill();
  }

  // Where rows have a command bus of their own, a row command and a column command may share a cycle.
  void occupy_command_bus(Kind kind) {
    if (!t_.row_command_bus) return void(now_++);
    bool is_column = kind == READ || kind == WRITE;
    for (Rank &rank : ranks_)
      for (Kind next : {is_column ? READ : ACTIVATE, is_column ? WRITE : PRECHARGE}) raise(rank.bus_from[next], now_ + 1);
  }

  void activate(Bank &bank, uint64_t row) {
    bank.open_row = row, bank.hits = 0, activates++;
    bank.access_from = now_ + t_.t_rcd, bank.precharge_from = now_ + t_.t_ras;
    Rank &rank = ranks_[bank.rank];
    rank.window_ends[rank.oldest++ % 4] = now_ + t_.t_faw;
    uint64_t from = std::max(now_ + t_.t_rrd_s, rank.window_ends[rank.oldest % 4]);
    raise_rank(bank, ACTIVATE, from, now_ + t_.t_rrd_l);
  }

  uint64_t read(Bank &bank) {
    uint64_t data_end = now_ + t_.cl + t_.burst_cycles, bus_free = data_end + t_.t_rtrs;
    raise(bank.precharge_from, now_ + t_.t_rtp), reads++;
    raise_other_ranks(bank, READ, bus_free - t_.cl);
    uint64_t write_from = before(std::max(bus_free, data_end + READ_TO_WRITE_CYCLES), t_.cwl);
    raise_rank(bank, WRITE, write_from, write_from);
    raise_other_ranks(bank, WRITE, write_from);
    return data_end;
  }

  uint64_t write(Bank &bank) {
    uint64_t data_end = now_ + t_.cwl + t_.burst_cycles, read_from = before(data_end + t_.t_rtrs, t_.cl);
    raise(bank.precharge_from, data_end + t_.t_wr), writes++;
    raise(gate(bank.group, WRITE), now_ + t_.t_ccd_l_wr);
    raise_other_ranks(bank, WRITE, now_ + t_.burst_cycles);
    raise_rank(bank, READ, std::max(read_from, data_end + t_.t_wtr_s), data_end + t_.t_wtr_l);
    raise_other_ranks(bank, READ, read_from);
    return data_end;
  }

  static uint64_t before(uint64_t cycle, unsigned lead) { return cycle > lead ? cycle - lead : 0; }

  void raise_rank(const Bank &bank, Kind kind, uint64_t any_group_from, uint64_t same_group_from) {
    for (unsigned i = 0; i < t_.bank_groups; i++) raise(gate(bank.rank * t_.bank_groups + i, kind), any_group_from);
    raise(gate(bank.group, kind), same_group_from);
  }

  void raise_other_ranks(const Bank &bank, Kind kind, uint64_t from) {
    for (unsigned rank = 0; rank < ranks_.size(); rank++)
      raise(ranks_[rank].bus_from[kind], rank == bank.rank ? 0 : from);
  }

  uint64_t refresh_cycle() const {
    return reserved_.empty() ? refresh_due_ : std::min(refresh_due_, reserved_.front().cycle);
  }

  void continue_refresh() {
    if (reserved_.empty() || reserved_.front().cycle > now_) return begin_refresh();
    if (log) log->push_back(reserved_.front());
    reserved_.erase(reserved_.begin()), now_++;
  }

  // The rank takes no more commands but these two, whose cycles are fixed now.
  void begin_refresh() {
    unsigned rank = refreshes_++ % ranks_.size(), first = rank * rank_banks_;
    uint64_t precharge_from = now_, refresh_from = now_;
    for (unsigned i = first; i < first + rank_banks_; i++)
      raise(precharge_from, banks_[i].precharge_from), raise(refresh_from, banks_[i].activate_from);
    raise(refresh_from, reserve(precharge_from, PRECHARGE_ALL, rank) + t_.t_rp);
    uint64_t end = reserve(refresh_from, REFRESH, rank) + t_.t_rfc;
    for (unsigned i = first; i < first + rank_banks_; i++)
      banks_[i].open_row = CLOSED, banks_[i].activate_from = end, plan(i);
    survey(rank);
    refresh_due_ = (refreshes_ + 1) * t_.t_refi / ranks_.size();
  }

  uint64_t reserve(uint64_t cycle, Kind kind, unsigned rank) {
    auto place = reserved_.begin();
    for (; place != reserved_.end() && place->cycle <= cycle; place++) cycle += place->cycle == cycle;
    reserved_.insert(place, {cycle, kind, rank, 0, 0, 0});
    return cycle;
  }

  DramConfig t_;
  unsigned rank_banks_;
  std::vector<Bank> banks_;
  std::vector<Plan> plans_;
  std::vector<uint64_t> gates_;  // for each bank group and kind of command, its first cycle
  std::vector<Rank> ranks_;
  std::vector<Request> waiting_reads_, waiting_writes_;
  std::vector<Command> reserved_;  // refresh commands to come, in order
  uint64_t now_ = 0, ready_ = NEVER, refresh_due_, refreshes_ = 0;
  size_t at_banks_ = 0, writes_to_drain_ = 0;
  unsigned turn_ = 0;
};

}  // namespace nearmem

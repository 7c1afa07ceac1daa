// The host's work as good code would do it. host.py defines the sizes, and times and checks each
// kernel. Keys come in batches of BAGS bags of BAG keys each, and a row is DIM floats.

#include <algorithm>
#include <cstdint>
#include <numeric>

#define KERNEL extern "C" __attribute__((visibility("default"))) void

using u32 = uint32_t;
using Row = float[DIM];
constexpr int BATCH = BAGS * BAG, AHEAD = 16;  // prefetches run AHEAD keys in front
constexpr u32 LAST = 1u << 30, TURN = 1u << 31;  // the flags of a packet's entry

// An open-addressing table. Keys are above 0, and the keys' array has AHEAD more at its end.
struct Slot { u32 key, value; };

static u32 home(u32 key) { return key * 2654435761u >> (32 - SLOT_BITS); }

static u32& value_of(Slot* table, const u32* key) {
  __builtin_prefetch(table + home(key[AHEAD]), 1);
  u32 at = home(*key);
  while (table[at].key != *key && table[at].key) at = (at + 1) % (1 << SLOT_BITS);
  table[at].key = *key;
  return table[at].value;
}

// Counts each use, and says whether its row had been used before.
KERNEL count(const u32* keys, int size, Slot* table, uint8_t* seen) {
  for (int i = 0; i < size; i++) seen[i] = value_of(table, keys + i)++ > 0;
}

// Each batch moves its keys to the queue of its step. The queue of LOOKAHEAD steps before is then
// popped, which gives the keys that have not moved on. That makes two operations for each key.
KERNEL queue(const u32* keys, int size, Slot* table, uint8_t* popped) {
  static u32 queues[LOOKAHEAD + 1][BATCH + AHEAD];
  for (int step = 0, steps = size / BATCH; step < steps + LOOKAHEAD; step++) {
    for (int i = 0; step < steps && i < BATCH; i++) {
      value_of(table, keys + step * BATCH + i) = step;
      queues[step % (LOOKAHEAD + 1)][i] = keys[step * BATCH + i];
    }
    for (int i = 0, due = step - LOOKAHEAD; due >= 0 && i < BATCH; i++)
      popped[due * BATCH + i] = value_of(table, queues[due % (LOOKAHEAD + 1)] + i) == u32(due);
  }
}

// Sorts each batch's pairs of row and bag by row, in three radix passes. Rows are below 2^24.
KERNEL sort(const u32* keys, int size, Slot* sorted) {
  static Slot once[BATCH], twice[BATCH];
  for (const u32* end = keys + size; keys < end; keys += BATCH) {
    u32 next[3][257] = {};
    for (int i = 0; i < BATCH; i++)
      for (int pass = 0; pass < 3; pass++) next[pass][(keys[i] >> 8 * pass & 255) + 1]++;
    for (auto& each : next) std::partial_sum(each, each + 256, each);
    for (u32 i = 0; i < BATCH; i++) once[next[0][keys[i] & 255]++] = {keys[i], i / BAG};
    for (Slot pair : once) twice[next[1][pair.key >> 8 & 255]++] = pair;
    for (Slot pair : twice) sorted[next[2][pair.key >> 16]++] = pair;
  }
}

// Splits each batch by row over PIECES, and interleaves each piece's bags over WAYS.
KERNEL pack(const u32* keys, int size, u32* buffer) {
  static u32 lists[PIECES][BATCH + 1], ends[PIECES][BAGS + 1];  // a list begins at 1
  for (const u32* end = keys + size; keys < end; keys += BATCH) {
    u32 filled[PIECES] = {}, *packets = buffer;
    for (int bag = 0; bag < BAGS; bag++) {
      for (int i = bag * BAG; i < (bag + 1) * BAG; i++) {
        u32 key = keys[i], piece = key % PIECES;
        lists[piece][++filled[piece]] = key / PIECES;
      }
      for (int p = 0; p < PIECES; p++) lists[p][ends[p][bag + 1] = filled[p]] |= LAST;
    }
    for (int p = 0; p < PIECES; p++) {
      struct Run { u32 first, size; } runs[WAYS + 1] = {};  // the spare one is empty
      for (u32* bag = ends[p] + BAGS; bag-- > ends[p];) {
        Run& run = runs[(bag[0] + bag[1]) * WAYS / (2 * filled[p] + !filled[p])];
        run = {bag[0] + 1, run.size + bag[1] - bag[0]};
      }
      std::stable_sort(runs, runs + WAYS, [](Run a, Run b) { return a.size > b.size; });
      for (u32 turn = 0, ways = WAYS; turn < runs[0].size; turn++) {
        while (runs[ways - 1].size <= turn) ways--;
        for (u32 way = 0; way < ways; way++) *packets++ = lists[p][runs[way].first + turn];
        packets[-1] |= TURN;
      }
    }
  }
}

// Sums the rows of each bag. Rows outside the core's own caches are `far`, and are prefetched.
KERNEL add(const u32* keys, int size, const Row* rows, Row* sums, int far) {
  for (const u32* end = keys + size; keys < end; sums++) {
    Row sum = {};
    for (int i = 0; i < BAG; i++, keys++) {
      for (int at = 0; far && at < DIM; at += 16) __builtin_prefetch(rows[keys[AHEAD]] + at);
      for (int at = 0; at < DIM; at++) sum[at] += rows[*keys][at];
    }
    std::copy_n(sum, DIM, *sums);
  }
}

// A step of SGD on each key's row, with its bag's gradient.
KERNEL apply(const u32* keys, int size, Row* __restrict rows, const Row* gradients, int rate) {
  for (int i = 0; i < size; i++)
    for (int at = 0; at < DIM; at++) rows[keys[i]][at] -= rate * gradients[i / BAG % BAGS][at];
}

// Each row begins with the number of the next to visit, so no two reads overlap.
KERNEL chase(const u32*, int size, const u32* rows, u32* at) {
  for (int i = 0; i < size; i++) *at = rows[size_t(*at) * DIM];
}

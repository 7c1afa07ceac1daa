// The host's work as good code would do it. host.py and gathers.py time and check each kernel.
// Keys come in batches of BAGS bags of BAG keys each, and a row is DIM floats, except in `gather`.
// Prefetches run AHEAD keys in front.

#include <stdint.h>

#define KERNEL extern "C" __attribute__((visibility("default"))) void

using u32 = uint32_t;
using Row = float[DIM];
using Floats = float __attribute__((vector_size(4 * LANES)));
constexpr int BATCH = BAGS * BAG;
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
    for (auto& each : next)
      for (int digit = 1; digit < 256; digit++) each[digit] += each[digit - 1];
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
      for (int i = 1, at; i < WAYS; i++) {  // a stable sort, with the longest first
        Run run = runs[i];
        for (at = i; at && runs[at - 1].size < run.size; at--) runs[at] = runs[at - 1];
        runs[at] = run;
      }
      for (u32 turn = 0, ways = WAYS; turn < runs[0].size; turn++) {
        while (runs[ways - 1].size <= turn) ways--;
        for (u32 way = 0; way < ways; way++) *packets++ = lists[p][runs[way].first + turn];
        packets[-1] |= TURN;
      }
    }
  }
}

// A step of SGD on each key's row, with its bag's gradient. Rows outside the core's own caches are
// `far`, and are prefetched.
KERNEL apply(const u32* keys, int size, Row* __restrict rows, const Row* gradients, int far) {
  for (int i = 0; i < size; i++) {
    for (int at = 0; far && at < DIM; at += 16) __builtin_prefetch(rows[keys[i + AHEAD]] + at, 1);
    for (int at = 0; at < DIM; at++) rows[keys[i]][at] -= gradients[i / BAG % BAGS][at];
  }
}

// Adds up the first value of each key's row. With a `zero` that the compiler does not know, each
// address depends on the read before it, so no two reads overlap.
KERNEL chase(const u32* keys, int size, const Row* rows, int64_t* total, int zero) {
  int64_t sum = 0;
  for (int i = 0; i < size; i++) sum += int64_t(rows[keys[i] + (sum & zero)][0]);
  *total = sum;
}

// Sums the rows of each bag, as a library must: bags may have any size, and every key is checked.
// Sums stay in registers, so a wide row takes several passes.
template <int WIDTH>
static void sum_bags(const int64_t* keys, const int64_t* offsets, int bags, const Floats* table,
                     uint64_t rows, Floats* sums) {
  constexpr int VECTORS = WIDTH / LANES, HELD = VECTORS < 16 ? VECTORS : 16;
  for (int bag = 0; bag < bags; bag++)
    for (int first = 0; first < VECTORS; first += HELD) {
      Floats sum[HELD] = {};
      for (int64_t i = offsets[bag]; i < offsets[bag + 1]; i++) {
        if (uint64_t(keys[i]) >= rows) return;
        const Floats* row = table + keys[i] * VECTORS + first;
        const Floats* next = table + keys[i + AHEAD < offsets[bags] ? i + AHEAD : i] * VECTORS + first;
#pragma GCC unroll 16
        for (int at = 0; at < HELD; at++) {
          sum[at] += row[at];
          if (at * LANES % 16 == 0) __builtin_prefetch(next + at);
        }
      }
#pragma GCC unroll 16
      for (int at = 0; at < HELD; at++) sums[bag * VECTORS + first + at] = sum[at];
    }
}

// `shape` is the rows, their width, and the batches. Each batch's sums replace those before.
KERNEL gather(const int64_t* keys, const int64_t* offsets, int bags, const Floats* table,
              const int64_t* shape, Floats* sums) {
  auto kernel = shape[1] == 16 ? sum_bags<16> : shape[1] == 64 ? sum_bags<64> : sum_bags<256>;
  for (int batch = 0; batch < shape[2]; batch++)
    kernel(keys + batch * offsets[bags], offsets, bags, table, shape[0], sums);
}

// Sparse batches. Values are left out where all are 1.
//
//   to gather:  how many features; then each of them
//   a row:      2 * held non-zeros + label, then each one's place in WRAM and value;
//               how many others there are, then each one's feature and value
//   columns:    how many the tasklet has; for each, its feature, its number of non-zeros, and
//               each one's 2 * sample and value
//
// Where the weights are resident, all are held, and the stream has nothing to gather and no others.
// Otherwise a DMA fetches one weight, so a batch begins by gathering in WRAM those that it uses
// most. No two tasklets have the same column, nor two columns in one 8-byte word, so none needs a
// lock.
#pragma once

#include "arithmetic.h"
#include "stream.h"

enum { VALUE_BYTES = BINARY ? 0 : 2 };

DPU_INLINE uint32_t take_short(Stream *stream) { return *(const uint16_t *)take(stream, 2); }

// Features and counts of them take 2 bytes if the weights are resident, and else 4.
DPU_INLINE uint32_t take_index(Stream *stream) {
  uint32_t low = take_short(stream);
  return RESIDENT ? low : low | take_short(stream) << 16;
}

DPU_INLINE int32_t *fetch_one(Buffer *buffer, uint32_t feature) {
  return RESIDENT ? fetch(buffer, feature, 1) : fetch(buffer, feature & ~1u, 2) + (feature & 1);
}

DPU_INLINE void gather_weights(Stream *stream, Buffer *buffer) {
  int32_t *place = resident_weights() + dpu_tasklet();
  top_up(stream);
  for (uint32_t left = take_short(stream); left; left--, place += DPU_TASKLETS) {
    top_up(stream);
    *place = *fetch_one(buffer, take_index(stream));
  }
  dpu_barrier();
}

// Of the next `count` non-zeros, which are at least one and at most a run.
DPU_INLINE int64_t run_dot(Stream *stream, Buffer *buffer, uint32_t count, bool are_held) {
  Dot dot = {0};
  const uint8_t *end = opaque(stream->at + count * ((are_held ? 2 : 4) + VALUE_BYTES));
  do {
    int32_t weight = are_held ? resident_weights()[take_short(stream)] : *fetch_one(buffer, take_index(stream));
    if (BINARY)
      dot_add_one(&dot, weight);
    else
      dot_add(&dot, weight, take_short(stream));
  } while (stream->at != end);
  return BINARY ? ones_total(dot) : dot_total(dot);
}

// A run of the others is half as long, so that it takes no more of the stream.
DPU_INLINE int64_t list_dot(Stream *stream, Buffer *buffer, uint32_t left, bool are_held) {
  uint32_t run = are_held ? RUN : RUN / 2;
  int64_t dot = 0;
  for (; __builtin_expect(left > run, 0); left -= run) {
    dot += run_dot(stream, buffer, run, are_held);
    top_up(stream);
  }
  return left ? dot + run_dot(stream, buffer, left, are_held) : dot;
}

DPU_INLINE void find_residuals(Stream *stream, Buffer *buffer, const Share *share) {
  if (!RESIDENT) gather_weights(stream, buffer);
  int16_t *found = residuals();
  for (uint32_t sample = share->first_sample; sample < job.batch; sample += DPU_TASKLETS) {
    top_up(stream);
    uint32_t header = take_short(stream);
    int64_t dot = list_dot(stream, buffer, header >> 1, true);
    if (!RESIDENT) {
      top_up(stream);
      dot += list_dot(stream, buffer, take_index(stream), false);
    }
    found[sample] = residual_of(dot, header & 1);
  }
}

// A column's sum. For ones, it is the plain sum of the residuals.
typedef struct {
  int32_t plain;
  Sum products;
} Column;

// Adds the next `count` non-zeros, 1 to RUN.
DPU_INLINE void add_run(Column *sum, Stream *stream, const uint8_t *residual_bytes, uint32_t count) {
  const uint8_t *end = opaque(stream->at + count * (2 + VALUE_BYTES));
  do {
    int32_t residual = *(const int16_t *)(residual_bytes + take_short(stream));
    if (BINARY)
      sum->plain += residual;
    else
      sum_add(&sum->products, residual, take_short(stream));
  } while (stream->at != end);
}

DPU_INLINE Column column_sum(Stream *stream, const uint8_t *residual_bytes) {
  uint32_t left = take_short(stream);
  Column sum = {0};
  for (; __builtin_expect(left > RUN, 0); left -= RUN) {
    add_run(&sum, stream, residual_bytes, RUN);
    top_up(stream);
  }
  add_run(&sum, stream, residual_bytes, left);
  return sum;
}

DPU_INLINE void use_columns(Stream *stream, Buffer *buffer, const Share *share, bool exports) {
  const uint8_t *residual_bytes = (const uint8_t *)residuals();
  int64_t *gradient = bank_gradient();
  Shift shift = shift_of(command.shift - (BINARY ? FEATURE_BITS : 0));
  top_up(stream);
  for (uint32_t left = take_index(stream); left; left--) {
    top_up(stream);
    uint32_t feature = take_index(stream);
    Column sum = column_sum(stream, residual_bytes);
    if (exports) {
      buffer->gradient[0] = BINARY ? (int64_t)sum.plain * (1 << FEATURE_BITS) : sum_total(sum.products);
      dpu_write(gradient + feature, buffer->gradient, 8);
    } else {
      int32_t *weight = fetch_one(buffer, feature);
      *weight = BINARY ? stepped_short(*weight, sum.plain, shift)
                       : stepped(*weight, sum_total(sum.products), shift);
      put_back(buffer, feature & ~1u, 2);
    }
  }
}

// Dense batches. A stream is read 16 values at a time, or four where no 16 are left.
//
//   a row:     the label in 8 bytes, then the tasklet's part of the sample
//   columns:   for each four features of the tasklet's, a tile for each four samples, in which
//              each feature has its four values together; then the samples that are left over
#pragma once

#include "arithmetic.h"
#include "stream.h"

static int64_t partial_dots[DPU_TASKLETS];

DPU_INLINE const uint32_t *take_values(Stream *stream, uint32_t count) {
  top_up(stream);
  return take(stream, 2 * count);
}

DPU_INLINE int64_t row_dot(Stream *stream, Buffer *buffer, const Share *share) {
  enum { SPAN = RESIDENT && DPU_DOT_PRODUCT ? 1 << 30 : PIECE };
  int64_t total = 0;
  for (uint32_t first = share->row_first; first < share->row_end; first += SPAN) {
    uint32_t count = at_most(share->row_end - first, SPAN);
    const int32_t *weights = fetch(buffer, first, count), *end = weights + count;
    Dot dot = {0};
    for (const int32_t *last = opaque(end - count % 16); weights != last; weights += 16) {
      const uint32_t *words = take_values(stream, 16);
#pragma unroll
      for (int i = 0; i < 4; i++) dot_add_four(&dot, weights + 4 * i, words + 2 * i);
    }
#pragma nounroll
    for (; weights != end; weights += 4) dot_add_four(&dot, weights, take_values(stream, 4));
    total += dot_total(dot);
  }
  return total;
}

DPU_INLINE void find_residuals(Stream *stream, Buffer *buffer, const Share *share) {
  uint32_t tasklet = dpu_tasklet(), label = 0;
  for (uint32_t sample = share->first_sample; sample < job.batch; sample += DPU_TASKLETS) {
    label = *take_values(stream, 4);
    int64_t dot = row_dot(stream, buffer, share);
    if (job.parts == 1)
      residuals()[sample] = residual_of(dot, label);
    else
      partial_dots[tasklet] = dot;
  }
  if (job.parts == 1) return;

  // With fewer samples than tasklets, several have shared each. The first of them adds up.
  dpu_barrier();
  if (tasklet < job.batch) {
    int64_t dot = 0;
    for (uint32_t part = tasklet; part < DPU_TASKLETS; part += job.batch) dot += partial_dots[part];
    residuals()[tasklet] = residual_of(dot, label);
  }
}

DPU_INLINE void sum_four_columns(Stream *stream, const int16_t *at, uint32_t samples, Sum *sums) {
  const int16_t *end = at + samples;
  for (const int16_t *last = opaque(end - samples % 4); at != last; at += 4) {
    const uint32_t *tile = take_values(stream, 16);
#pragma unroll
    for (int i = 0; i < 4; i++) sum_add_four(&sums[i], at, tile + 2 * i);
  }
#pragma nounroll
  for (; at != end; at++) sums_add(sums, *at, take_values(stream, 4));
}

DPU_INLINE void use_columns(Stream *stream, Buffer *buffer, const Share *share, bool exports) {
  const int16_t *start = residuals();
  uint32_t samples = job.batch;
  Shift shift = shift_of(command.shift);
  for (uint32_t first = share->column_first; first < share->column_end; first += PIECE) {
    uint32_t count = at_most(share->column_end - first, PIECE);
    int32_t *weights = exports ? NULL : fetch(buffer, first, count);
    for (uint32_t four = 0; four < count; four += 4) {
      Sum sums[4] = {0};
      sum_four_columns(stream, start, samples, sums);
#pragma unroll
      for (uint32_t i = 0; i < 4; i++) {
        if (exports)
          buffer->gradient[four + i] = sum_total(sums[i]);
        else
          weights[four + i] = stepped(weights[four + i], sum_total(sums[i]), shift);
      }
    }
    if (exports)
      dpu_write(bank_gradient() + first, buffer->gradient, 8 * count);
    else
      put_back(buffer, first, count);
  }
}

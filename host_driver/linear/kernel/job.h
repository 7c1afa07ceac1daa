// What the host tells the kernel. layout.py writes these, and says where everything lies.
//
// The host also defines SPARSE, BINARY (all non-zeros are 1), RESIDENT (the weights fit in WRAM),
// HINGE (the SVM's loss), the formats of formats.py, and the sizes of layout.py.
#pragma once

#include "dpu.h"

// One tasklet's part of every batch. The ranges are of features.
typedef struct {
  uint32_t stream;  // where its data starts, in the heap
  uint32_t first_sample;
  uint32_t row_first, row_end;
  uint32_t column_first, column_end;
} Share;

// Loaded once.
typedef struct {
  uint32_t width;  // weights, a multiple of 4
  uint32_t held;   // weights in WRAM: all, those that a sparse batch may gather there, or none
  uint32_t batch;
  uint32_t parts;  // tasklets that share one dense sample
  Share shares[DPU_TASKLETS];
} Job;

// Comes with the weights at each launch, at the start of the heap.
typedef struct {
  uint32_t exports;  // hand back the gradient, and leave the weights alone
  uint32_t rewinds;  // start from the first batch, not from where the last launch ended
  uint32_t steps;
  uint32_t pull_period;  // 0 if there is no anchor
  int32_t pull;
  int32_t gains[2];  // for each class: its weight times the mantissa of rate / batch
  int32_t shift;     // the exponent of the same, as a shift right
} Command;

Job job;
static Command command DPU_ALIGNED;
static uint32_t saturations[2] DPU_ALIGNED;  // two words are the least that a DMA moves

DPU_INLINE int32_t *bank_weights(void) { return (int32_t *)(dpu_heap + sizeof(Command)); }
DPU_INLINE int32_t *bank_saturations(void) { return bank_weights() + job.width; }
DPU_INLINE int32_t *bank_anchors(void) { return bank_saturations() + 2; }
DPU_INLINE int64_t *bank_gradient(void) { return (int64_t *)bank_anchors(); }

DPU_INLINE int32_t *resident_weights(void) { return (int32_t *)dpu_scratch; }
DPU_INLINE int16_t *residuals(void) { return (int16_t *)(resident_weights() + job.held); }

typedef union DPU_ALIGNED {
  struct {
    int32_t weights[PIECE], anchors[PIECE];
  };
  int64_t gradient[PIECE];
} Buffer;

// `count` weights from `first` on, wherever they are kept. Both numbers are even.
DPU_INLINE int32_t *fetch(Buffer *buffer, uint32_t first, uint32_t count) {
  if (RESIDENT) return resident_weights() + first;
  dpu_read(buffer->weights, bank_weights() + first, 4 * count);
  return buffer->weights;
}

DPU_INLINE void put_back(Buffer *buffer, uint32_t first, uint32_t count) {
  if (!RESIDENT) dpu_write(bank_weights() + first, buffer->weights, 4 * count);
}

DPU_INLINE uint32_t at_most(uint32_t value, uint32_t most) { return value < most ? value : most; }

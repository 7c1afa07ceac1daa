// Exact sums of products. A DPU with the dot product keeps each in a pair of registers. Any other
// keeps it in 32-bit parts, so that no inner loop handles a carry.
#pragma once

#include "job.h"

DPU_INLINE int64_t joined(int32_t high, uint32_t low) {
  return (int64_t)((uint64_t)(uint32_t)high << 32 | low);
}

#if DPU_DOT_PRODUCT

typedef struct {
  int64_t total;
} Dot, Sum;

// `feature` is 16 bits, with zeros above them.
DPU_INLINE void dot_add(Dot *dot, int32_t weight, uint32_t feature) {
  dot->total = dpu_dot2(dot->total, (uint32_t)weight, feature);
}

DPU_INLINE void dot_add_one(Dot *dot, int32_t weight) { dot_add(dot, weight, 1 << FEATURE_BITS); }

DPU_INLINE void dot_add_four(Dot *dot, const int32_t *weights, const uint32_t *features) {
  uint64_t four = dpu_load8(features);
  dot->total = dpu_dot2(dot->total, dpu_load8(weights), four);
  dot->total = dpu_dot2(dot->total, dpu_load8(weights + 2), four >> 32);
}

DPU_INLINE int64_t dot_total(Dot dot) { return dot.total; }
DPU_INLINE int64_t ones_total(Dot dot) { return dot.total; }

DPU_INLINE void sum_add(Sum *sum, int32_t residual, uint32_t feature) { dot_add(sum, residual, feature); }

DPU_INLINE void sum_add_four(Sum *sum, const int16_t *residuals, const uint32_t *features) {
  sum->total = dpu_dot4(sum->total, dpu_load8(residuals), dpu_load8(features));
}

// Each of four sums gains one feature of the same sample.
DPU_INLINE void sums_add(Sum *sums, uint16_t residual, const uint32_t *features) {
#pragma unroll
  for (int i = 0; i < 4; i++) sums[i].total = dpu_dot4(sums[i].total, (uint64_t)residual << 16 * i, dpu_load8(features));
}

DPU_INLINE int64_t sum_total(Sum sum) { return sum.total; }

#else

// A sum from its low word and from `coarse`, the sum of its terms each shifted right by `bits`.
DPU_INLINE int64_t refined(uint32_t low, int32_t coarse, uint32_t bits) {
  return joined((coarse >> (32 - bits)) + (low < (uint32_t)coarse << bits), low);
}

// Up to PIECE products of a weight and a feature.
typedef struct {
  int32_t low, middle, high;
} Dot;

// Up to 8,192 products of a residual and a feature.
typedef struct {
  int32_t low, middle, high;
} Sum;

// The feature is half 0 or 1 of `word`.
#define DOT_ADD_NARROW(dot, weight, word, half) \
  do { \
    enum { LOW = 2 * (half), HIGH = (LOW + 1) | DPU_SIGNED }; \
    int32_t w_ = (weight), x_ = (word); \
    (dot).low = dpu_mul8_step((dot).low, w_, 0, x_, LOW, 0); \
    (dot).low = dpu_mul8_step((dot).low, w_, 0, x_, HIGH, 1); \
    (dot).low = dpu_mul8_step((dot).low, w_, 1, x_, LOW, 1); \
    (dot).middle = dpu_mul8_step((dot).middle, w_, 1, x_, HIGH, 0); \
    (dot).middle = dpu_mul8_step((dot).middle, w_, 2, x_, LOW, 0); \
    (dot).middle = dpu_mul8_step((dot).middle, w_, 2, x_, HIGH, 1); \
    (dot).middle = dpu_mul8_step((dot).middle, w_, 3 | DPU_SIGNED, x_, LOW, 1); \
    (dot).high = dpu_mul8_step((dot).high, w_, 3 | DPU_SIGNED, x_, HIGH, 0); \
  } while (0)

// Four multiply steps beat a full multiplication with its carry. The operands are halves of words.
#define SUM_ADD(sum, residuals, residual_half, features, feature_half) \
  do { \
    enum { R_LOW = 2 * (residual_half), R_HIGH = (R_LOW + 1) | DPU_SIGNED }; \
    enum { LOW = 2 * (feature_half), HIGH = (LOW + 1) | DPU_SIGNED }; \
    int32_t r_ = (residuals), x_ = (features); \
    (sum).low = dpu_mul8_step((sum).low, r_, R_LOW, x_, LOW, 0); \
    (sum).middle = dpu_mul8_step((sum).middle, r_, R_LOW, x_, HIGH, 0); \
    (sum).middle = dpu_mul8_step((sum).middle, r_, R_HIGH, x_, LOW, 0); \
    (sum).high = dpu_mul8_step((sum).high, r_, R_HIGH, x_, HIGH, 0); \
  } while (0)

DPU_INLINE void sum_add(Sum *sum, int32_t residual, uint32_t feature) { SUM_ADD(*sum, residual, 0, feature, 0); }

DPU_INLINE void sum_add_four(Sum *sum, const int16_t *residuals, const uint32_t *features) {
  uint64_t r = dpu_load8(residuals), x = dpu_load8(features);
  SUM_ADD(*sum, r, 0, x, 0);
  SUM_ADD(*sum, r, 1, x, 1);
  SUM_ADD(*sum, r >> 32, 0, x >> 32, 0);
  SUM_ADD(*sum, r >> 32, 1, x >> 32, 1);
}

DPU_INLINE void sums_add(Sum *sums, uint16_t residual, const uint32_t *features) {
  uint64_t x = dpu_load8(features);
  SUM_ADD(sums[0], residual, 0, x, 0);
  SUM_ADD(sums[1], residual, 0, x, 1);
  SUM_ADD(sums[2], residual, 0, x >> 32, 0);
  SUM_ADD(sums[3], residual, 0, x >> 32, 1);
}

DPU_INLINE int64_t sum_total(Sum sum) {
  uint32_t low = sum.low + ((uint32_t)sum.middle << 8) + ((uint32_t)sum.high << 16);
  return joined((sum.high + ((sum.middle + (sum.low >> 8)) >> 8)) >> 16, low);
}

// A feature of 1 needs no product.
DPU_INLINE void dot_add_one(Dot *dot, int32_t weight) {
  dot->low = (uint32_t)dot->low + weight;
  dot->high += weight >> 16;
}

DPU_INLINE int64_t ones_total(Dot dot) { return refined(dot.low, dot.high, 16) * (1 << FEATURE_BITS); }

#if DPU_MULTIPLIER == 32

DPU_INLINE void dot_add(Dot *dot, int32_t weight, int16_t feature) {
  int32_t raised = feature * 256;
  __asm__("" : "+r"(raised));  // or Clang takes the product apart again
  dot->low = (uint32_t)dot->low + (uint32_t)weight * (uint32_t)feature;
  dot->high += (int64_t)weight * raised >> 32;
}

DPU_INLINE void dot_add_four(Dot *dot, const int32_t *weights, const uint32_t *features) {
#pragma unroll
  for (int i = 0; i < 4; i++) dot_add(dot, weights[i], ((const int16_t *)features)[i]);
}

DPU_INLINE int64_t dot_total(Dot dot) { return refined(dot.low, dot.high, 24); }

#else

DPU_INLINE void dot_add(Dot *dot, int32_t weight, uint32_t feature) {
  DOT_ADD_NARROW(*dot, weight, feature, 0);
}

DPU_INLINE void dot_add_four(Dot *dot, const int32_t *weights, const uint32_t *features) {
  uint64_t x = dpu_load8(features), first = dpu_load8(weights), second = dpu_load8(weights + 2);
  DOT_ADD_NARROW(*dot, first, x, 0);
  DOT_ADD_NARROW(*dot, first >> 32, x, 1);
  DOT_ADD_NARROW(*dot, second, x >> 32, 0);
  DOT_ADD_NARROW(*dot, second >> 32, x >> 32, 1);
}

DPU_INLINE int64_t dot_total(Dot dot) {
  int32_t middle = dot.middle + (dot.low >> 16);
  return joined(dot.high + (middle >> 16), dot.low + ((uint32_t)dot.middle << 16));
}

#endif
#endif

// From exact sums to residuals and weights, which are rounded half up and saturated.
#pragma once

#include "products.h"

// `value`, held within -limit and limit - 1.
DPU_INLINE int32_t saturated(int64_t value, uint32_t limit) {
  int32_t low = value, high = value >> 32;
  if (__builtin_expect(high == low >> 31 && (uint32_t)low + limit <= 2 * limit - 1, 1)) return low;
  dpu_lock(0);
  saturations[0]++;
  dpu_unlock(0);
  return high < 0 ? -limit : limit - 1;
}

// The loss's slope at a sample, times the gain of its class.
DPU_INLINE int32_t residual_of(int64_t dot, uint32_t label) {
  enum { TO_MARGIN = WEIGHT_BITS + FEATURE_BITS - 16, TO_RESIDUAL = 16 - RESIDUAL_BITS };
  int32_t margin = DPU_ROUNDING_SHIFT ? dpu_round(dot, TO_MARGIN) : INT32_MAX;
  // Only the long way tells a margin that is at its limit from one beyond it.
  if (__builtin_expect((uint32_t)margin - INT32_MAX < 2, !DPU_ROUNDING_SHIFT))
    margin = saturated((dot + (1 << (TO_MARGIN - 1))) >> TO_MARGIN, 1u << 31);
  int32_t gain = command.gains[label];
  if (HINGE) return label ? (margin < (1 << 16) ? -gain : 0) : (margin > -(1 << 16) ? gain : 0);
  int32_t chance = (dpu_sigmoid(margin) + (1 << (TO_RESIDUAL - 1))) >> TO_RESIDUAL;
  int32_t error = chance - (label << RESIDUAL_BITS);
  return dpu_mul16_step(1 << (RESIDUAL_BITS - 1), error, gain) >> RESIDUAL_BITS;
}

// A rounding shift right by -30 to 31 bits, in the form that takes the fewest instructions.
typedef struct {
  uint32_t up, down, half;  // `down` is 1 to 31
  uint32_t reach;           // a sum below this in size stays below WEIGHT_LIMIT when shifted up
} Shift;

DPU_INLINE Shift shift_of(int32_t bits) {
  uint32_t down = bits > 0 ? bits : 1, up = down - bits;
  return (Shift){up, down, 1u << (down - 1), WEIGHT_LIMIT >> up};
}

DPU_INLINE int32_t stepped(int32_t weight, int64_t sum, Shift shift) {
  if (__builtin_expect(shift.up, 0)) sum = (uint64_t)sum << shift.up;
  int64_t raised = sum + shift.half;
  int32_t high = raised >> 32, step_high = high >> shift.down;
  int32_t step_low = (uint32_t)raised >> shift.down | (uint32_t)high << (32 - shift.down);
  // After a step that was saturated, or a difference that wraps, `moved` is at least the limit in size.
  uint32_t moved = (uint32_t)weight - (DPU_ROUNDING_SHIFT ? dpu_round(sum, shift.down) : step_low);
  bool is_short = DPU_ROUNDING_SHIFT || step_high == step_low >> 31;
  if (__builtin_expect(is_short && (int32_t)(WEIGHT_LIMIT - moved) > 0, 1)) return moved;
  return saturated(weight - joined(step_high, step_low), WEIGHT_LIMIT);
}

// The same for a 32-bit sum, which nearly always needs no second word.
DPU_INLINE int32_t stepped_short(int32_t weight, int32_t sum, Shift shift) {
  if (__builtin_expect(sum + shift.reach >= 2 * shift.reach, 0)) return stepped(weight, sum, shift);
  int32_t step = (int32_t)(((uint32_t)sum << shift.up) + shift.half) >> shift.down;
  return saturated(weight - step, WEIGHT_LIMIT);
}

DPU_INLINE int32_t pulled(int32_t weight, int32_t anchor, int32_t pull) {
  Dot product = {DPU_ROUNDING_SHIFT ? 0 : 1 << (PULL_BITS - 1)};
  dot_add(&product, anchor - weight, pull);
  int64_t total = dot_total(product);
  return weight + (DPU_ROUNDING_SHIFT ? dpu_round(total, PULL_BITS) : (int32_t)(total >> PULL_BITS));
}

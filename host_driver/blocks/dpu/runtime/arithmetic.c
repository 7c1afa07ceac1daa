// What C's `*` calls on a DPU with the narrow multiplier, and the sigmoid in software.
// Floating point comes from the compiler's own library, and so does division, unless steps.S has it.
#include "dpu.h"

#if DPU_MULTIPLIER == 8 && DPU_EXTENDED_ISA
// UPMEM's multiplier does not accumulate, so this adds up its products of bytes one by one.
DPU_INLINE uint32_t dpu_mul16_(uint32_t a, uint32_t b) {
  uint32_t middle = dpu_mul8(a, 0, b, 1, 0) + dpu_mul8(a, 1, b, 0, 0);
  return dpu_mul8(a, 0, b, 0, 0) + (middle << 8) + (dpu_mul8(a, 1, b, 1, 0) << 16);
}

uint64_t __muldi3(uint64_t a, uint64_t b) {
  uint32_t a0 = a, b0 = b, a1 = a0 >> 16, b1 = b0 >> 16, low = dpu_mul16_(a0, b0);
  uint32_t left = dpu_mul16_(a1, b0) + (low >> 16), right = dpu_mul16_(a0, b1) + (left & 0xffff);
  uint32_t high = dpu_mul16_(a1, b1) + (left >> 16) + (right >> 16);
  high += (uint32_t)(a >> 32) * b0 + a0 * (uint32_t)(b >> 32);
  return (uint64_t)high << 32 | right << 16 | (low & 0xffff);
}
#elif DPU_MULTIPLIER == 8
// Stops early when both operands fit 16 bits, as indices and sizes mostly do.
uint32_t __mulsi3(uint32_t a, uint32_t b) {
  uint32_t sum = dpu_mul8_step(dpu_low_part_(a, b), a, 1, b, 1, 2);
  if (!((a | b) >> 16)) return sum;
  sum = dpu_mul8_step(sum, a, 0, b, 2, 2);
  sum = dpu_mul8_step(sum, a, 2, b, 0, 2);
  sum = dpu_mul8_step(sum, a, 0, b, 3, 3);
  sum = dpu_mul8_step(sum, a, 1, b, 2, 3);
  sum = dpu_mul8_step(sum, a, 2, b, 1, 3);
  return dpu_mul8_step(sum, a, 3, b, 0, 3);
}

uint64_t __muldi3(uint64_t a, uint64_t b) {
  // With the low words taken as signed, a sign-extended 32-bit operand has no high word left.
  uint32_t a_high = (a >> 32) + ((uint32_t)a >> 31), b_high = (b >> 32) + ((uint32_t)b >> 31);
  uint64_t product = dpu_mul64(a, b);
  if (a_high) product += (uint64_t)__mulsi3(a_high, b) << 32;
  if (b_high) product += (uint64_t)__mulsi3(a, b_high) << 32;
  return product;
}
#endif

#if !DPU_SIGMOID_LUT
// The host loads it with the entries that the pipeline's table would hold.
__attribute__((section(".sbss.sigmoid"))) uint32_t __sigmoid_table[DPU_SIGMOID_ENTRIES];

int32_t dpu_sigmoid(int32_t x) {
  uint32_t magnitude = x < 0 ? -(uint32_t)x : (uint32_t)x;
  if (magnitude > 0xfffff) magnitude = 0xfffff;
  uint32_t entry = __sigmoid_table[magnitude >> 12], rise = entry & 0x1fff, beyond = magnitude & 0xfff;
#if DPU_MULTIPLIER == 32
  uint32_t gain = rise * beyond;
#else
  uint32_t gain = dpu_mul8_step(dpu_low_part_(rise, beyond), rise, 1, beyond, 1, 2);
#endif
  int32_t upper = ((entry >> 13 << 12) + gain + (1 << 13)) >> 14;
  return x < 0 ? 0x10000 - upper : upper;
}
#endif

// Products from the 8 x 8 multiplier, or from the full one if the DPU has it. Same bits from both.
#pragma once

#include <stdint.h>

#define DPU_INLINE static inline __attribute__((always_inline))
#define DPU_QUOTE_(text) #text
#define DPU_TEXT_(macro) DPU_QUOTE_(macro)

// An operand of the narrow multiply is byte 0 to 3 of a word, plus DPU_SIGNED if it has a sign.
#define DPU_SIGNED 4

#define DPU_NARROW_(result, step, a, i, b, j, shift) \
  __asm__(".insn r " DPU_TEXT_(DPU_MULTIPLY_OPCODE) ", %3, %4, %0, %1, %2" \
          : result \
          : "r"((uint32_t)(a)), "r"((uint32_t)(b)), "i"((step) | (i) >> 2 << 1 | (j) >> 2 << 2), \
            "i"(((i) & 3) | ((j) & 3) << 2 | (shift) << 4))

// (byte i of a * byte j of b) << 8 * shift, in one instruction. i, j and shift are constants.
#define dpu_mul8(a, i, b, j, shift) \
  ({ \
    uint32_t product_; \
    DPU_NARROW_("=r"(product_), 0, a, i, b, j, shift); \
    product_; \
  })

// The multiply step: sum + dpu_mul8(a, i, b, j, shift), also in one instruction.
#define dpu_mul8_step(sum, a, i, b, j, shift) \
  ({ \
    uint32_t sum_ = (sum); \
    DPU_NARROW_("+r"(sum_), 1, a, i, b, j, shift); \
    sum_; \
  })

// `sum` plus the product of two 16-bit numbers, each in the low half of a word.
DPU_INLINE int32_t dpu_mul16_step(int32_t sum, int32_t a, int32_t b) {
#if DPU_MULTIPLIER == 32
  return (uint32_t)sum + (int16_t)a * (int16_t)b;
#else
  sum = dpu_mul8_step(sum, a, 0, b, 0, 0);
  sum = dpu_mul8_step(sum, a, 0, b, 1 | DPU_SIGNED, 1);
  sum = dpu_mul8_step(sum, a, 1 | DPU_SIGNED, b, 0, 1);
  return dpu_mul8_step(sum, a, 1 | DPU_SIGNED, b, 1 | DPU_SIGNED, 2);
#endif
}

// A signed product is low + (middle << 16) + (high << 32); the last two parts are added to `sum`.
// The low part stays below 2^25, and the middle one within 2^26 of zero.
DPU_INLINE uint32_t dpu_low_part_(int32_t a, int32_t b) {
  return dpu_mul8_step(dpu_mul8_step(dpu_mul8(a, 0, b, 0, 0), a, 0, b, 1, 1), a, 1, b, 0, 1);
}

DPU_INLINE uint32_t dpu_middle_part_(uint32_t sum, int32_t a, int32_t b) {
  sum = dpu_mul8_step(sum, a, 0, b, 2, 0);
  sum = dpu_mul8_step(sum, a, 1, b, 1, 0);
  sum = dpu_mul8_step(sum, a, 2, b, 0, 0);
  sum = dpu_mul8_step(sum, a, 0, b, 3 | DPU_SIGNED, 1);
  sum = dpu_mul8_step(sum, a, 1, b, 2, 1);
  sum = dpu_mul8_step(sum, a, 2, b, 1, 1);
  return dpu_mul8_step(sum, a, 3 | DPU_SIGNED, b, 0, 1);
}

DPU_INLINE uint32_t dpu_high_part_(uint32_t sum, int32_t a, int32_t b) {
  sum = dpu_mul8_step(sum, a, 1, b, 3 | DPU_SIGNED, 0);
  sum = dpu_mul8_step(sum, a, 2, b, 2, 0);
  sum = dpu_mul8_step(sum, a, 3 | DPU_SIGNED, b, 1, 0);
  sum = dpu_mul8_step(sum, a, 2, b, 3 | DPU_SIGNED, 1);
  sum = dpu_mul8_step(sum, a, 3 | DPU_SIGNED, b, 2, 1);
  return dpu_mul8_step(sum, a, 3 | DPU_SIGNED, b, 3 | DPU_SIGNED, 2);
}

// The whole signed product: 22 instructions whatever the values, or 2 with the full multiplier.
DPU_INLINE int64_t dpu_mul64(int32_t a, int32_t b) {
#if DPU_MULTIPLIER == 32
  return (int64_t)a * b;
#else
  uint32_t low = dpu_low_part_(a, b), middle = dpu_middle_part_(low >> 16, a, b);
  uint32_t high = dpu_high_part_((int32_t)middle >> 16, a, b);
  return (int64_t)((uint64_t)high << 32 | middle << 16 | (low & 0xffff));
#endif
}

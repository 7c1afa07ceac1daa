// Arithmetic on packed numbers, which are signed and have the first in the lowest bits. Each
// function is one instruction on a DPU that has it, and gives the same bits on any other.
#pragma once

#include "dpu_multiply.h"

#define DPU_PACKED_(op) ".insn r " DPU_TEXT_(DPU_PACKED_OPCODE) ", " DPU_TEXT_(DPU_OP_##op) ", 0, %0, %1, %2"

// The 8 bytes at an address that is a multiple of 8, whatever their type.
DPU_INLINE uint64_t dpu_load8(const void *from) {
  typedef uint64_t __attribute__((may_alias)) any;
  return *(const any *)from;
}

// `sum` plus the dot product of the four 16-bit numbers in `a` and the four in `b`.
DPU_INLINE int64_t dpu_dot4(int64_t sum, uint64_t a, uint64_t b) {
#if DPU_DOT_PRODUCT
  __asm__(DPU_PACKED_(DOT4) : "+R"(sum) : "R"(a), "R"(b));
#else
#pragma unroll
  for (int at = 0; at < 64; at += 16) sum = (uint64_t)sum + dpu_mul16_step(0, a >> at, b >> at);
#endif
  return sum;
}

// `sum` plus the dot product of the two 32-bit numbers in `a` and the two 16-bit ones in `b`.
DPU_INLINE int64_t dpu_dot2(int64_t sum, uint64_t a, uint32_t b) {
#if DPU_DOT_PRODUCT
  __asm__(DPU_PACKED_(DOT2) : "+R"(sum) : "R"(a), "r"(b));
  return sum;
#else
  return (uint64_t)sum + dpu_mul64(a, (int16_t)b) + dpu_mul64(a >> 32, (int32_t)b >> 16);
#endif
}

// `value` shifted right by `bits` modulo 32, rounded half up, and saturated to 32 bits.
DPU_INLINE int32_t dpu_round(int64_t value, uint32_t bits) {
#if DPU_ROUNDING_SHIFT
  int32_t rounded;
  __asm__(DPU_PACKED_(ROUND) : "=r"(rounded) : "R"(value), "r"(bits));
  return rounded;
#else
  value = (value >> bits % 32) + ((uint32_t)value << 1 >> bits % 32 & 1);
  return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
#endif
}

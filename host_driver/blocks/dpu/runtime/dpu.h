// The DPU's C runtime. Every tasklet runs `main`, and the DPU stops when all have returned.
//
// Global variables are in WRAM, are shared by the tasklets, keep their values from one launch
// to the next, and are what the host reaches by name. The compiler defines DPU_TASKLETS,
// DPU_WRAM_BYTES, DPU_MRAM_BYTES, DPU_DMA_MAX_BYTES, DPU_MULTIPLIER, DPU_SIGMOID_LUT,
// DPU_WIDE_LOADS, DPU_DOT_PRODUCT and DPU_ROUNDING_SHIFT.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "dpu_multiply.h"
#include "dpu_packed.h"

#define DPU_ALIGNED __attribute__((aligned(8)))
// Puts a global variable in the DRAM bank, where only DMA reaches it. It has no initial value.
#define DPU_MRAM __attribute__((section(".bss.mram"), aligned(8)))

extern uint8_t dpu_heap[] DPU_ALIGNED;     // the MRAM that no variable takes
extern uint8_t dpu_scratch[] DPU_ALIGNED;  // the WRAM that no variable or stack takes

#define DPU_INSN_(op) ".insn r " DPU_TEXT_(DPU_SPECIAL_OPCODE) ", " DPU_TEXT_(DPU_OP_##op) ", "
#define DPU_SPECIAL_(op, operands) DPU_INSN_(op) "0, " operands
#define DPU_IN_BANK_(mram) ((const char *)(mram) + (DPU_MRAM_BASE - DPU_MRAM_ORIGIN))

// 0 to DPU_TASKLETS - 1.
DPU_INLINE uint32_t dpu_tasklet(void) {
  uint32_t id;
  __asm__(DPU_SPECIAL_(QUERY, "%0, x0, x0") : "=r"(id));
  return id;
}

// Cycles since the launch, modulo 2^32.
DPU_INLINE uint32_t dpu_cycles(void) {
  uint32_t cycles;
  __asm__ volatile(DPU_INSN_(QUERY) "1, %0, x0, x0" : "=r"(cycles) : : "memory");
  return cycles;
}

// One DMA, during which the tasklet sleeps. Both addresses and the size are multiples of 8, and
// the size is 8 to 2,048 B. As in memcpy, the destination comes first.
DPU_INLINE void dpu_read(void *wram, const void *mram, uint32_t bytes) {
  __asm__ volatile(DPU_SPECIAL_(DMA_READ, "%2, %0, %1") : : "r"(wram), "r"(DPU_IN_BANK_(mram)), "r"(bytes) : "memory");
}

DPU_INLINE void dpu_write(void *mram, const void *wram, uint32_t bytes) {
  __asm__ volatile(DPU_SPECIAL_(DMA_WRITE, "%2, %0, %1") : : "r"(wram), "r"(DPU_IN_BANK_(mram)), "r"(bytes) : "memory");
}

// Sleeps until all DPU_TASKLETS tasklets are at a barrier.
DPU_INLINE void dpu_barrier(void) { __asm__ volatile(DPU_SPECIAL_(BARRIER, "x0, x0, x0") : : : "memory"); }

// Sleeps until another tasklet calls dpu_wake for this one. A wake-up that came earlier counts.
DPU_INLINE void dpu_sleep(void) { __asm__ volatile(DPU_INSN_(BARRIER) "1, x0, x0, x0" : : : "memory"); }

DPU_INLINE void dpu_wake(uint32_t tasklet) {
  __asm__ volatile(DPU_INSN_(UNLOCK) "1, x0, %0, x0" : : "r"(tasklet) : "memory");
}

// Mutexes are numbered 0 to DPU_MUTEXES - 1, and are free at each launch. One more is printf's.
#define DPU_MUTEXES (DPU_LOCKS - 1)

DPU_INLINE void dpu_lock(uint32_t mutex) {
  __asm__ volatile(DPU_SPECIAL_(LOCK, "x0, %0, x0") : : "r"(mutex) : "memory");
}

DPU_INLINE void dpu_unlock(uint32_t mutex) {
  __asm__ volatile(DPU_SPECIAL_(UNLOCK, "x0, %0, x0") : : "r"(mutex) : "memory");
}

// Stops the DPU with a fault that names this place.
#define dpu_assert(condition) ((condition) ? (void)0 : ({ __asm__ volatile("ebreak"); }))

// 1 / (1 + exp(-x)) in Q16.16, within 1e-4. Both forms give the same bits.
#if DPU_SIGMOID_LUT
DPU_INLINE int32_t dpu_sigmoid(int32_t x) {
  __asm__(DPU_SPECIAL_(SIGMOID, "%0, %1, x0") : "=r"(x) : "r"(x));
  return x;
}
#else
int32_t dpu_sigmoid(int32_t x);
#endif

// The host does the formatting, so every conversion but %n works, floating point included.
int printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
DPU_INLINE int puts(const char *text) { return printf("%s\n", text); }
DPU_INLINE int putchar(int c) { return printf("%c", c), c; }

void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
int memcmp(const void *a, const void *b, size_t bytes);

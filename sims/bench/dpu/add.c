// Times the addition of a scalar to a block in WRAM, on all tasklets at once.
#include "dpu.h"

#define ELEMENTS (1024 / sizeof(T))

T scalar, blocks[DPU_TASKLETS][ELEMENTS];
uint32_t cycles;

static __attribute__((noinline)) void add(T *block, T value) {
  for (uint32_t i = 0; i < ELEMENTS; i++) block[i] += value;
}

int main(void) {
  dpu_barrier();
  uint32_t start = dpu_cycles();
  add(blocks[dpu_tasklet()], scalar);
  dpu_barrier();
  if (dpu_tasklet() == 0) cycles = dpu_cycles() - start;
}

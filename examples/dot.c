// A matrix of 16-bit numbers times a vector, in fixed point with 8 fraction bits. Each tasklet
// makes up one row. On a DPU without the dot product, this gives the same numbers more slowly.
#include "dpu.h"

enum { COLUMNS = 1024, FRACTION_BITS = 8 };

int16_t matrix[DPU_TASKLETS][COLUMNS] DPU_ALIGNED, vector[COLUMNS] DPU_ALIGNED;
int32_t products[DPU_TASKLETS];

int main(void) {
  int me = dpu_tasklet();
  for (int i = 0; i < COLUMNS; i++) matrix[me][i] = i - 64 * me;
  for (int i = me; i < COLUMNS; i += DPU_TASKLETS) vector[i] = 3 * i;
  dpu_barrier();

  uint32_t start = dpu_cycles();
  int64_t sum = 0;
#pragma unroll 4
  for (int i = 0; i < COLUMNS; i += 4) sum = dpu_dot4(sum, dpu_load8(&matrix[me][i]), dpu_load8(&vector[i]));
  products[me] = dpu_round(sum, FRACTION_BITS);
  if (me == 0) printf("%u cycles for %d products\n", dpu_cycles() - start, DPU_TASKLETS * COLUMNS);
}

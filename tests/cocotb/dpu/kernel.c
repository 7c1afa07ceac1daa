// y = sigmoid(x * w), a row for each tasklet, and the sum of all of y.
#include "dpu.h"

#define COLUMNS 6

DPU_MRAM int32_t x[DPU_TASKLETS][COLUMNS], y[DPU_TASKLETS][COLUMNS];
int32_t w[COLUMNS], total, seen[DPU_TASKLETS];

int main(void) {
  int32_t row[COLUMNS] DPU_ALIGNED, sum = 0;
  dpu_read(row, x[dpu_tasklet()], sizeof row);
#pragma nounroll
  for (int i = 0; i < COLUMNS; i++) sum += row[i] = dpu_sigmoid(dpu_mul64(row[i], w[i]) >> 16);
  dpu_write(y[dpu_tasklet()], row, sizeof row);
  dpu_lock(0);
  total += sum;
  dpu_unlock(0);
  dpu_barrier();
  seen[dpu_tasklet()] = total;
}

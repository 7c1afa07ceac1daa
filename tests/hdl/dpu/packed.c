// Each function of dpu_packed.h on each row of `operands`.
#include "dpu.h"

uint64_t operands[ROWS][3], results[ROWS][3];

int main(void) {
  for (uint32_t row = dpu_tasklet(); row < ROWS; row += DPU_TASKLETS) {
    uint64_t sum = dpu_load8(&operands[row][0]), a = operands[row][1], b = operands[row][2];
    results[row][0] = dpu_dot4(sum, a, b);
    results[row][1] = dpu_dot2(sum, a, b);
    results[row][2] = (uint32_t)dpu_round(sum, b);
  }
}

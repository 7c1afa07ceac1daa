#include <dpu.h>
#include <dpu_log.h>
#include <stdio.h>
#include <sys/time.h>

#include "common.h"

static int32_t values[NR_DPUS][ELEMENTS], products[NR_DPUS][ELEMENTS];

static double now_ms(void) {
  struct timeval time;
  gettimeofday(&time, NULL);
  return time.tv_sec * 1e3 + time.tv_usec / 1e3;
}

int main(void) {
  struct dpu_set_t set, dpu;
  uint32_t d;
  int32_t factor = 3;
  for (d = 0; d < NR_DPUS; d++)
    for (int i = 0; i < ELEMENTS; i++) values[d][i] = i % 100 + d;

  DPU_ASSERT(dpu_alloc(NR_DPUS, NULL, &set));
  DPU_ASSERT(dpu_load(set, "bin/device", NULL));
  DPU_ASSERT(dpu_broadcast_to(set, "factor", 0, &factor, sizeof factor, DPU_XFER_DEFAULT));
  DPU_FOREACH(set, dpu, d) DPU_ASSERT(dpu_prepare_xfer(dpu, values[d]));
  DPU_ASSERT(dpu_push_xfer(set, DPU_XFER_TO_DPU, DPU_MRAM_HEAP_POINTER_NAME, 0, sizeof *values, DPU_XFER_DEFAULT));

  double start_ms = now_ms();
  DPU_ASSERT(dpu_launch(set, DPU_SYNCHRONOUS));
  printf("The launch took %.3f ms\n", now_ms() - start_ms);

  DPU_FOREACH(set, dpu, d) DPU_ASSERT(dpu_prepare_xfer(dpu, products[d]));
  DPU_ASSERT(dpu_push_xfer(set, DPU_XFER_FROM_DPU, DPU_MRAM_HEAP_POINTER_NAME, 0, sizeof *values, DPU_XFER_DEFAULT));
  int wrong = 0;
  DPU_FOREACH(set, dpu, d) {
    int64_t total;
    DPU_ASSERT(dpu_copy_from(dpu, "total", 0, &total, sizeof total));
    DPU_ASSERT(dpu_log_read(dpu, stdout));
    for (int i = 0; i < ELEMENTS; i++) {
      wrong += products[d][i] != factor * values[d][i];
      total -= factor * values[d][i];
    }
    wrong += total != 0;
  }
  DPU_ASSERT(dpu_free(set));
  puts(wrong ? "The results differ" : "The results are right");
  return wrong != 0;
}

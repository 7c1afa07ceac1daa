// The time and energy of all DPUs between a start and a stop. Energy is modelled.
#pragma once

#include <dpu.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { DPU_ENERGY, DPU_TIME } dpu_probe_metric_t;  // in joules and seconds
typedef enum { DPU_ACCUMULATE, DPU_AVERAGE } dpu_probe_statistic_t;

struct dpu_probe_t {
  double started[2], total[2];
  unsigned stops;
};

dpu_error_t dpu_probe_init(const char *name, struct dpu_probe_t *probe);
dpu_error_t dpu_probe_deinit(struct dpu_probe_t *probe);
dpu_error_t dpu_probe_start(struct dpu_probe_t *probe);
dpu_error_t dpu_probe_stop(struct dpu_probe_t *probe);
dpu_error_t dpu_probe_get(struct dpu_probe_t *probe, dpu_probe_metric_t metric, dpu_probe_statistic_t statistic,
                          double *value);

#ifdef __cplusplus
}
#endif

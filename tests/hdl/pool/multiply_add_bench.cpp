// Feeds operands to the multiply-add's RTL, one set a cycle, and to the C library's.
#include <cmath>
#include <cstddef>

#include "rtl.h"

#define API extern "C" __attribute__((visibility("default")))

API void from_rtl(size_t count, const uint32_t *a, const uint32_t *b, const uint32_t *c, uint32_t *result,
                  unsigned boost, unsigned latency) {
  nearmem::Rtl rtl;
  rtl.boost(boost);
  rtl.enables((1u << latency) - 1);
  for (size_t i = 0; i < count + latency; i++) {
    if (i < count) rtl.a(a[i]), rtl.b(b[i]), rtl.c(c[i]);
    rtl.settle();
    if (i >= latency) result[i - latency] = rtl.result();
    rtl.edge();
  }
}

API void from_c(size_t count, const float *a, const float *b, const float *c, float *result) {
  for (size_t i = 0; i < count; i++) result[i] = fmaf(a[i], b[i], c[i]);
}

// Starts a kernel on several threads at one moment, which Python's threads cannot do.

#include <stdint.h>
#include <time.h>

using Kernel = void (*)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);
struct Times { volatile int64_t has_arrived, start_ns, end_ns, cpu_ns; };

static int64_t now_ns(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * int64_t(1000000000) + now.tv_nsec;
}

// The kernel takes up to six pointers and integers, which are all passed in registers.
extern "C" __attribute__((visibility("default")))
void together(Kernel kernel, const int64_t* words, Times* times, int thread, int threads) {
  times[thread].has_arrived = 1;
  for (int other = 0; other < threads; other++)
    while (!times[other].has_arrived) continue;
  times[thread].start_ns = now_ns(CLOCK_MONOTONIC);
  int64_t used_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
  kernel(words[0], words[1], words[2], words[3], words[4], words[5]);
  times[thread].cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID) - used_ns;
  times[thread].end_ns = now_ns(CLOCK_MONOTONIC);
}

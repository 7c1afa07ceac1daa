// Mutexes. All are free at each launch, and a tasklet that waits for one sleeps.
#pragma once

#include <atomic_bit.h>

typedef uint8_t *mutex_id_t;

#define MUTEX_INIT(name) \
  ATOMIC_BIT_INIT(mutex_##name); \
  const mutex_id_t name = &ATOMIC_BIT_GET(mutex_##name);
#define MUTEX_GET(name) (name)

__inlined void mutex_lock(mutex_id_t mutex) {
  __asm__ volatile(__special(LOCK, 0, "x0, %0, x0") : : "r"(mutex) : "memory");
}

__inlined void mutex_unlock(mutex_id_t mutex) {
  __asm__ volatile(__special(UNLOCK, 0, "x0, %0, x0") : : "r"(mutex) : "memory");
}

#if DPU_EXTENDED_ISA
// Takes the mutex if it is free, and says whether it was.
__inlined bool mutex_trylock(mutex_id_t mutex) {
  uint32_t was_taken;
  __asm__ volatile(__special(LOCK, 1, "%0, %1, x0") : "=r"(was_taken) : "r"(mutex) : "memory");
  return !was_taken;
}
#endif

// Counting semaphores. Tasklets that wait sleep, and are served in order.
#pragma once

#include <attributes.h>

typedef struct sem_t {
  int32_t count;
  uint8_t wait_queue;
} sem_t;

#define SEMAPHORE_INIT(name, initial) sem_t name = {(initial), __NOBODY};

bool __sem_take(sem_t *semaphore);
void sem_give(sem_t *semaphore);

__inlined void sem_take(sem_t *semaphore) {
  if (__sem_take(semaphore)) __sleep();
}

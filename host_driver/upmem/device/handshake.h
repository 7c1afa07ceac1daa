// A meeting of two tasklets: whichever comes first sleeps until the other has come.
#pragma once

#include <defs.h>

int __handshake_wait_for(sysname_t notifier);
bool __handshake_notify(void);

// It gives 0, or at once -1 if another tasklet already waits for `notifier`.
__inlined int handshake_wait_for(sysname_t notifier) {
  int sleeps = __handshake_wait_for(notifier);
  if (sleeps <= 0) return sleeps;
  __sleep();
  return 0;
}

__inlined void handshake_notify(void) {
  if (__handshake_notify()) __sleep();
}

// Each tasklet reads its data once an epoch, front to back, through a small buffer.
//
// A refill moves on by STREAM_BYTES but reads SLACK_BYTES more, so that one check serves a whole
// run of values.
#pragma once

#include "dpu.h"

typedef struct {
  const uint8_t *at, *end;  // in the buffer, whose slack follows `end`
  const uint8_t *bank;      // where that slack came from
} Stream;

// After this, SLACK_BYTES can be taken, or 8 more of a stream that is read in multiples of 8.
DPU_INLINE void top_up(Stream *stream) {
  if (__builtin_expect(stream->at >= stream->end, 0)) {
    dpu_read((void *)(stream->end - STREAM_BYTES), stream->bank, STREAM_BYTES + SLACK_BYTES);
    stream->at -= STREAM_BYTES;
    stream->bank += STREAM_BYTES;
  }
}

DPU_INLINE const void *take(Stream *stream, uint32_t bytes) {
  const void *taken = stream->at;
  stream->at += bytes;
  return taken;
}

// Where a loop ends. Were Clang to see how that was found, it would keep a counter as well.
DPU_INLINE const void *opaque(const void *end) {
  __asm__("" : "+r"(end));
  return end;
}

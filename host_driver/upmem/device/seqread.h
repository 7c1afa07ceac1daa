// Reads MRAM in order, through a buffer of two pages. An item is at most one page long.
#pragma once

#include <alloc.h>
#include <mram.h>

#ifndef SEQREAD_CACHE_SIZE
#define SEQREAD_CACHE_SIZE 256
#endif

typedef uintptr_t seqreader_buffer_t;
typedef struct {
  seqreader_buffer_t wram_cache;
  uintptr_t mram_addr;  // of the buffer's first page
} seqreader_t;

__inlined seqreader_buffer_t seqread_alloc(void) { return (uintptr_t)mem_alloc(2 * SEQREAD_CACHE_SIZE); }

__inlined void *__seqread_fill(uintptr_t address, seqreader_t *reader) {
  reader->mram_addr = address - address % SEQREAD_CACHE_SIZE;
  // The second page of the bank's last would lie outside it.
  bool is_last = __in_bank(reader->mram_addr) == __in_bank(DPU_MRAM_BYTES - SEQREAD_CACHE_SIZE);
  mram_read((__mram_ptr void *)reader->mram_addr, (void *)reader->wram_cache, 2 * SEQREAD_CACHE_SIZE >> is_last);
  return (void *)(reader->wram_cache + address % SEQREAD_CACHE_SIZE);
}

// Each of the next three gives the place in WRAM of the current item.
__inlined void *seqread_init(seqreader_buffer_t buffer, __mram_ptr void *start, seqreader_t *reader) {
  reader->wram_cache = buffer;
  return __seqread_fill((uintptr_t)start, reader);
}

__inlined void *seqread_get(void *item, uint32_t bytes, seqreader_t *reader) {
  uintptr_t next = (uintptr_t)item + bytes, offset = next - reader->wram_cache;
  if (__builtin_expect(offset < SEQREAD_CACHE_SIZE, 1)) return (void *)next;
  return __seqread_fill(reader->mram_addr + offset, reader);
}

__inlined void *seqread_seek(__mram_ptr void *place, seqreader_t *reader) {
  uintptr_t offset = (uintptr_t)place - reader->mram_addr;
  if (offset < SEQREAD_CACHE_SIZE) return (void *)(reader->wram_cache + offset);
  return __seqread_fill((uintptr_t)place, reader);
}

__inlined __mram_ptr void *seqread_tell(void *item, seqreader_t *reader) {
  return (__mram_ptr void *)(reader->mram_addr + ((uintptr_t)item - reader->wram_cache));
}

// Uses every call of the DPU's headers. A wrong value fails an assertion, which names its line.
#include <alloc.h>
#include <assert.h>
#include <barrier.h>
#include <built_ins.h>
#include <defs.h>
#include <handshake.h>
#include <inttypes.h>
#include <mram.h>
#include <mutex.h>
#include <perfcounter.h>
#include <sem.h>
#include <seqread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Names that our own dpu.h takes are free here.
__host uint32_t dpu_cycles, dpu_barrier, dpu_read;
__host volatile int32_t minus_three = -3;

BARRIER_INIT(everyone, NR_TASKLETS)
barrier_t halves[2];
ATOMIC_BIT_INIT(bits)[2];
MUTEX_INIT(mutex);
mutex_id_t only_zeroed;
SEMAPHORE_INIT(full, 0);
SEMAPHORE_INIT(room, 2);
volatile uint32_t counts[2], chain[NR_TASKLETS], ring[2], put, got, received, winners;

static void dawdle(uint32_t rounds) {
  for (volatile uint32_t i = 0; i < rounds; i++) continue;
}

static void synchronize(void) {
  if (me() == 0)
    for (int half = 0; half < 2; half++)
      halves[half] = (barrier_t){0xff, NR_TASKLETS / 2, NR_TASKLETS / 2, (uintptr_t)&ATOMIC_BIT_GET(bits)[half]};
  barrier_wait(&everyone);
  // The halves meet different numbers of times.
  uint32_t half = me() % 2;
  for (uint32_t round = 1; round <= 2 + half; round++) {
    mutex_id_t own = half ? MUTEX_GET(mutex) : only_zeroed;
    mutex_lock(own);
    uint32_t before = counts[half];
    dawdle(me());
    counts[half] = before + 1;
    mutex_unlock(own);
    barrier_wait(&halves[half]);
    assert(counts[half] == round * NR_TASKLETS / 2);
    barrier_wait(&halves[half]);
  }
  // First the notifiers come early, and then late.
  for (int round = 0; round < 2; round++) {
    if (round) dawdle(30 * me());
    if (me()) assert(handshake_wait_for(me() - 1) == 0);
    chain[me()] = me() ? chain[me() - 1] + 1 : 100 * round;
    if (me() < NR_TASKLETS - 1) handshake_notify();
    assert(chain[me()] == 100 * round + me());
    barrier_wait(&everyone);
  }
  // One half produces, the other consumes, through a ring of two.
  for (int item = 0; item < 3; item++) {
    sem_take(half ? &room : &full);
    mutex_lock(mutex);
    if (half)
      ring[put++ % 2] = me(), assert(put - got <= 2);
    else
      assert(got < put), received += ring[got++ % 2];
    mutex_unlock(mutex);
    sem_give(half ? &full : &room);
  }
  barrier_wait(&everyone);
  assert(received == 3 * NR_TASKLETS * NR_TASKLETS / 4);
#if DPU_EXTENDED_ISA
  if (mutex_trylock(mutex)) winners++;
  barrier_wait(&everyone);
  assert(winners == 1);
#endif
}

typedef struct {
  uint16_t parts[21];
} record_t;

__mram int32_t primes[4] = {2, 3, 5, 7};
__mram_noinit uint8_t bytes[3000];
__mram_noinit record_t records[3];
__mram_noinit double real;

static __mram_ptr uint8_t *volatile pointer;
static volatile uint32_t address;

static void reach_mram(void) {
  pointer = bytes + 8, address = (uintptr_t)(bytes + 16);
  assert((uintptr_t)pointer + 8 == address);
  mem_reset();
  uint8_t *block = mem_alloc(2047), *next = mem_alloc(8);
  assert(next == block + 2048 && mem_reset() == block && mem_alloc(2048) == block);
  for (int i = 0; i < 2048; i++) block[i] = i * 7;
  mram_write(block, bytes, 2048);

  assert(primes[-minus_three] == 7);
  assert(*(uint32_t *)&primes == 0);  // a load from WRAM, at the offset that primes has in MRAM
  primes[1] += minus_three, real = minus_three;
  assert(*(volatile __mram_ptr int32_t *)&primes[1] == 0 && *(volatile __mram_ptr int32_t *)primes == 2);
  assert(*(volatile __mram_ptr double *)&real == -3);

  record_t record = {{1, [20] = minus_three}}, back;
  records[4 + minus_three] = record;
  __asm__ volatile("" : : : "memory");
  records[2] = records[1];
  __asm__ volatile("" : : : "memory");
  back = records[2];
  assert(!memcmp(&back, &record, sizeof back));

  // Twelve-byte items straddle the reader's pages.
  seqreader_t reader;
  uint8_t *item = seqread_init(seqread_alloc(), bytes + 4, &reader);
  for (int at = 4; at < 2000; at += 12, item = seqread_get(item, 12, &reader))
    assert(!memcmp(item, block + at, 12) && seqread_tell(item, &reader) == bytes + at);
  assert(*(uint8_t *)seqread_seek(bytes + 33, &reader) == block[33]);
  seqread_seek((__mram_ptr void *)(DPU_MRAM_BYTES - 8), &reader);

  memmove(bytes + 5, bytes + 2, 203 + minus_three), memset(bytes + 205, 9, 73 + minus_three);
  memmove(block + 5, block + 2, 200), memset(block + 205, 9, 70);
  uint8_t *copy = mem_alloc(2048);
  memcpy(copy, bytes, 2048 + minus_three);
  assert(!memcmp(copy, block, 2045));
  // An address may be an offset from 0, and its low bits are ignored.
  mram_read((__mram_ptr void *)((uintptr_t)bytes % DPU_MRAM_BYTES + 13), copy, 8);
  assert(!memcmp(copy, block + 8, 8));
}

static void compute(void) {
  int32_t a = minus_three, product;
  __builtin_mul_sl_ul_rrr(product, a, a);
  assert(product == -3 * 253);
  __builtin_mul_sl_sh_rrr(product, a, 0xfe00);
  assert(product == 6);
  __builtin_mul_sl_uh_rrr(product, a, 0xfe00);
  assert(product == -3 * 254);
  __builtin_mul_ul_ul_rrr(product, a, 2);
  assert(product == 506);
  __builtin_mul_sh_ul_rrr(product, a, 200);
  assert(product == -200);
  assert(abs(a) == 3 && strlen(&"four"[a + 3]) == 4 && 0 < check_stack() && check_stack() < 1024);

  perfcounter_config(COUNT_CYCLES, true);
  dawdle(100);
  perfcounter_t cycles = perfcounter_config(COUNT_NOTHING, false);
  dawdle(100);
  assert(cycles > 100 * 11 && cycles < 100 * 11 * 10 && perfcounter_get() == cycles);
#if DPU_EXTENDED_ISA
  perfcounter_config(COUNT_INSTRUCTIONS, true);
  dawdle(100);
  assert(llabs((int64_t)(11 * perfcounter_get() - cycles)) < 300);
#endif
  printf("%" PRIu64 " \033[2J\n", (perfcounter_t)1 << 40);
}

int main(void) {
  synchronize();
  if (me()) exit(0);
  reach_mram();
  compute();
  return 0;
}

// The vector operations that the generated design.h is made of. Each lane is one instance.
//
// They are written with the vector types of GCC and Clang, which serve any CPU. Where those miss
// an instruction that matters, there is a version for AVX-512 or AVX2.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define EACH_LANE _Pragma("GCC unroll 16") for (unsigned lane = 0; lane < LANES; lane++)
#define EACH_WORD _Pragma("GCC unroll 32") for (unsigned i = 0; i < Words; i++)

// GCC builds each constant vector that it can see from two instructions. From a table that it cannot
// see into, it takes them as operands in memory, which Clang does anyway.
#if defined(__clang__)
#define CONSTANTS constexpr uint32_t
#else
#define CONSTANTS uint32_t
#endif

namespace nearmem {

constexpr unsigned LANES = NEARMEM_LANES;
using Word = uint32_t __attribute__((vector_size(4 * LANES)));
using Signed = int32_t __attribute__((vector_size(4 * LANES)));

INLINE Word splat(uint32_t value) { return Word() + value; }

#if defined(__AVX512F__)

// A bit for each lane. Logic on flags then runs on the integer units, beside the vector units.
using Flag = uint32_t;
INLINE Flag from_bits(uint32_t lanes) { return lanes; }
INLINE uint32_t to_bits(Flag flag) { return flag; }
#if NEARMEM_LANES == 16
#define MM(name) _mm512_##name
using Raw = __m512i;
#else
#define MM(name) _mm256_##name
using Raw = __m256i;
#endif
INLINE Word select(Flag flag, Word a, Word b) { return Word(MM(mask_blend_epi32)(flag, Raw(b), Raw(a))); }
INLINE void store(Flag enable, Word &to, Word value) { MM(mask_store_epi32)(&to, enable, Raw(value)); }
INLINE Flag overlap(Word a, Word b) { return MM(test_epi32_mask)(Raw(a), Raw(b)); }
INLINE Flag equal(Word a, Word b) { return MM(cmpeq_epu32_mask)(Raw(a), Raw(b)); }
INLINE Flag less(Word a, Word b) { return MM(cmplt_epu32_mask)(Raw(a), Raw(b)); }
INLINE Flag signed_less(Word a, Word b) { return less(a, b); }

#else

// A word of ones or of zeros for each lane.
using Flag = Word;
INLINE Flag equal(Word a, Word b) { return Flag(a == b); }
INLINE Flag overlap(Word a, Word b) { return ~equal(a & b, Word()); }
INLINE Flag less(Word a, Word b) { return Flag(a < b); }
INLINE Flag signed_less(Word a, Word b) { return Flag(Signed(a) < Signed(b)); }
INLINE Flag from_bits(uint32_t lanes) {
  Word bits;
  EACH_LANE bits[lane] = 1 << lane;
  return overlap(splat(lanes), bits);
}
#if defined(__AVX2__) && NEARMEM_LANES == 8
#define MM(name) _mm256_##name
using Raw = __m256i;
INLINE uint32_t to_bits(Flag flag) { return _mm256_movemask_ps(__m256(flag)); }
#elif defined(__AVX2__)
#define MM(name) _mm_##name
using Raw = __m128i;
INLINE uint32_t to_bits(Flag flag) { return _mm_movemask_ps(__m128(flag)); }
#else
INLINE uint32_t to_bits(Flag flag) {
  uint32_t lanes = 0;
  EACH_LANE lanes |= flag[lane] & 1 << lane;
  return lanes;
}
#endif
INLINE Word select(Flag flag, Word a, Word b) { return (flag & a) | (~flag & b); }

#endif

INLINE bool any(Flag flag) { return to_bits(flag); }
INLINE void store(Flag enable, Flag &to, Flag value) { to = (enable & value) | (~enable & to); }

#if defined(__AVX2__)
INLINE Word shift_left(Word a, Word places) { return Word(MM(sllv_epi32)(Raw(a), Raw(places))); }
INLINE Word shift_right(Word a, Word places) { return Word(MM(srlv_epi32)(Raw(a), Raw(places))); }
INLINE Word multiply_high(Word a, Word b) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Word))));
  Pairs even = Pairs(MM(mul_epu32)(Raw(a), Raw(b)));
  Pairs odd = Pairs(MM(mul_epu32)(Raw(Pairs(a) >> 32), Raw(Pairs(b) >> 32)));
  return Word(even >> 32 | (odd & 0xffffffff00000000));
}
#else
INLINE Word shift_left(Word a, Word places) { return a << (places & 31) & less(places, splat(32)); }
INLINE Word shift_right(Word a, Word places) { return a >> (places & 31) & less(places, splat(32)); }
INLINE Word multiply_high(Word a, Word b) {
  EACH_LANE a[lane] = uint64_t(a[lane]) * b[lane] >> 32;
  return a;
}
#endif

template <unsigned Words>
struct Row {
  Word words[Words];
};

// A memory for each lane. They start as zeros, and cost nothing until they are written.
template <unsigned Words, unsigned AddressBits>
class Memory {
  // The spare cache line keeps equal addresses of different lanes out of one set of the cache.
  static constexpr size_t LANE_WORDS = (size_t(Words) << AddressBits) + 16;

 public:
  Memory() : words_(static_cast<uint32_t *>(std::calloc(LANES * LANE_WORDS, 4))) {
    if (!words_) throw std::bad_alloc();
  }
  ~Memory() { std::free(words_); }

  void fill(const uint32_t *words, size_t count) {
    for (unsigned lane = 0; lane < LANES; lane++) std::memcpy(row(lane, 0), words, 4 * count);
  }

  // The lanes that are not enabled get any value.
  INLINE Row<Words> load(Flag enable, Word address) {
    Row<Words> data;
    uint32_t lanes = to_bits(enable);
    if (!(lanes & (lanes - 1))) {  // one lane, as when the host accesses a register
      unsigned lane = __builtin_ctz(lanes | 1 << (LANES - 1));
      EACH_WORD data.words[i] = splat(row(lane, address[lane])[i]);
    } else if (Words <= 2) {  // reading every lane costs less than a loop of varying length
      EACH_WORD data.words[i] = gather(address, i);
    } else {
      for (; lanes; lanes &= lanes - 1) {
        unsigned lane = __builtin_ctz(lanes);
        const uint32_t *from = row(lane, address[lane]);
        EACH_WORD data.words[i][lane] = from[i];
      }
    }
    return data;
  }

  INLINE void store(Flag enable, Word address, const Row<Words> &data) {
    for (uint32_t lanes = to_bits(enable); lanes; lanes &= lanes - 1) {
      unsigned lane = __builtin_ctz(lanes);
      uint32_t *to = row(lane, address[lane]);
      EACH_WORD to[i] = data.words[i][lane];
    }
  }

  // Writes only the bits that are set in `mask`.
  INLINE void store(Flag enable, Word address, Row<Words> data, const Row<Words> &mask) {
    if (!any(enable)) return;
    Row<Words> old = load(enable, address);
    EACH_WORD data.words[i] = (data.words[i] & mask.words[i]) | (old.words[i] & ~mask.words[i]);
    store(enable, address, data);
  }

 private:
  INLINE Word gather(Word address, unsigned word) {
    Word data;
    EACH_LANE data[lane] = row(lane, address[lane])[word];
    return data;
  }

  uint32_t *row(unsigned lane, size_t address) { return words_ + lane * LANE_WORDS + address * Words; }

  uint32_t *words_;
};

}  // namespace nearmem

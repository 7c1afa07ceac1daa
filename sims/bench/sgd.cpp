// One thread's SGD for logistic regression, as good code would do it: 16-bit samples, FP32 weights
// and batches of four. sgd.py times and checks it. Both loops may read one batch past the data.

#include <stdint.h>
#include <string.h>

#define KERNEL extern "C" __attribute__((visibility("default"))) void
#define VECTOR(type, count) type __attribute__((vector_size(4 * (count))))

using Four = VECTOR(float, 4);
using FourInts = VECTOR(int32_t, 4);
using Floats = VECTOR(float, LANES);
using Ints = VECTOR(int32_t, LANES);

template <class T>
static T load(const void* at) {
  T value;
  memcpy(&value, at, sizeof value);
  return value;
}

// sigmoid(margin) - label. The exponential is a power of two times a polynomial, good to 1e-5.
static Four residuals(Four margins, Four labels) {
  Four t = margins * -1.442695f, limit = {30, 30, 30, 30};
  FourInts is_far = (Four)((FourInts)t & INT32_MAX) > limit;
  t = (Four)((FourInts)t & (~is_far | INT32_MIN) | (FourInts)limit & is_far);
  Four shifted = t + 12582912.f, f = t - (shifted - 12582912.f), f2 = f * f;
  Four power = 1 + f * 0.693121f + f2 * (0.240223f + f * 0.055922f + f2 * 0.009666f);
  return 1 / (1 + (Four)((FourInts)power + ((FourInts)shifted << 23))) - labels;
}

// The sums of the lanes of four vectors.
static Four totals(const Floats* sums) {
  Four parts[4] = {};
  for (int row = 0; row < 4; row++)
    for (int at = 0; at < LANES; at += 4) parts[row] += load<Four>((float*)(sums + row) + at);
  auto lane = [&](int i) { return Four{parts[0][i], parts[1][i], parts[2][i], parts[3][i]}; };
  return lane(0) + lane(1) + (lane(2) + lane(3));
}

// A word holds two values, each with 26 fraction bits once it is in the upper half.
static Floats lower(Ints words) { return __builtin_convertvector(words << 16, Floats); }
static Floats upper(Ints words) { return __builtin_convertvector(words & ~0xffff, Floats); }

// A batch is stored by pieces of 2 × LANES features. One batch's update and the next batch's
// margins share a loop, so that reading from memory never pauses.
KERNEL dense(const Ints* x, const uint8_t* labels, int batches, int pieces, Floats* w, float rate) {
  constexpr float UNIT = 1.f / (1 << 26);
  Four steps = {};
  for (const Ints* last = x; batches-- >= 0; last = x, x += 4 * pieces, labels += 4) {
    Floats sums[4] = {};
    for (int piece = 0; piece < pieces; piece++) {
      Floats low = w[2 * piece], high = w[2 * piece + 1];
      for (int row = 0; row < 4; row++) {
        low -= steps[row] * lower(last[4 * piece + row]);
        high -= steps[row] * upper(last[4 * piece + row]);
      }
      w[2 * piece] = low, w[2 * piece + 1] = high;
      for (int row = 0; row < 4; row++) {
        const Ints* words = x + 4 * piece + row;
        __builtin_prefetch((const char*)words + 4096, 0, 2);
        sums[row] += low * lower(*words) + high * upper(*words);
      }
    }
    Four y = {float(labels[0]), float(labels[1]), float(labels[2]), float(labels[3])};
    steps = residuals(totals(sums) * UNIT, y) * (rate * UNIT);
  }
}

// A one-hot sample is two bytes for its length and label, and then BYTES for each index.
template <int BYTES>
static void one_hot(const uint8_t* x, int batches, float* w, float rate) {
  auto index = [](const uint8_t* at) { return load<uint32_t>(at) & (1 << 8 * BYTES) - 1; };
  while (batches--) {
    const uint8_t *first[4], *end[4];
    float margins[4], labels[4];
    for (int row = 0; row < 4; row++) {
      __builtin_prefetch(x + 2048), __builtin_prefetch(x + 2112);
      int header = load<uint16_t>(x);
      first[row] = x += 2, end[row] = x + (header >> 1) * BYTES, labels[row] = header & 1;
      float a = 0, b = 0, c = 0, d = 0;
      for (; x + 4 * BYTES <= end[row]; x += 4 * BYTES) {
        a += w[index(x)], b += w[index(x + BYTES)];
        c += w[index(x + 2 * BYTES)], d += w[index(x + 3 * BYTES)];
      }
      for (; x < end[row]; x += BYTES) a += w[index(x)];
      margins[row] = a + b + (c + d);
    }
    Four steps = rate * residuals(Four{margins[0], margins[1], margins[2], margins[3]},
                                  Four{labels[0], labels[1], labels[2], labels[3]});
    for (int row = 0; row < 4; row++) {
      float step = steps[row];
#pragma GCC unroll 4
      for (const uint8_t* at = first[row]; at < end[row]; at += BYTES) w[index(at)] -= step;
    }
  }
}

KERNEL sparse(const uint8_t* x, int batches, int index_bytes, float* w, float rate) {
  (index_bytes == 1 ? one_hot<1> : index_bytes == 2 ? one_hot<2> : one_hot<3>)(x, batches, w, rate);
}

// What a backend provides: each file in backends/ defines these members.
// The generated rtl.h adds accessors for each pin, so that no model sees a backend's headers.
#pragma once

#include <cstdint>
#include <cstring>

namespace nearmem {

class RtlBase {
 public:
  RtlBase(const RtlBase &) = delete;
  ~RtlBase();

  // A cycle is: set the inputs, settle, read the outputs, edge. With more than one lane, `settle`
  // also gives the edge, to each instance whose bit is set in `lanes`.
  void settle(uint32_t lanes = 1);
  void edge();

  // These work in a build for waveforms only.
  void open_waves(const char *path);
  void dump_waves(uint64_t time_ps);

 protected:
  // Fills `pins` with the address of each pin's value. Inputs start at 0.
  explicit RtlBase(void **pins);
  // Makes a view of another lane's pins, with no model of its own.
  RtlBase() = default;

  // A value is little-endian, in as many Words as it needs, and its spare bits are 0. Each Word
  // is followed by the same Word of the other lanes.
  template <class Word, unsigned Lanes>
  __attribute__((always_inline)) static void get(const void *pin, void *to, unsigned bits) {
    if (Lanes == 1) return void(std::memcpy(to, pin, (bits + 7) / 8));
    auto *bytes = static_cast<uint8_t *>(to);
    auto *words = static_cast<const Word *>(pin);
#pragma GCC unroll 16
    for (unsigned i = 0; i < bits / 32; i++, bytes += 4, words += Lanes) std::memcpy(bytes, words, 4);
    std::memcpy(bytes, words, (bits % 32 + 7) / 8);
  }

  template <class Word, unsigned Lanes>
  __attribute__((always_inline)) static void put(void *pin, const void *from, unsigned bits) {
    auto *bytes = static_cast<const uint8_t *>(from);
    auto *words = static_cast<Word *>(pin);
    if (Lanes > 1) {
#pragma GCC unroll 16
      for (; bits >= 32; bits -= 32, bytes += 4, words += Lanes) std::memcpy(words, bytes, 4);
    }
    std::memcpy(words, bytes, (bits + 7) / 8);
    if (bits % 8) reinterpret_cast<uint8_t *>(words)[bits / 8] &= (1 << bits % 8) - 1;
  }

  template <class Word, unsigned Lanes, unsigned Bits>
  static uint64_t load(const void *pin) {
    auto *words = static_cast<const Word *>(pin);
    if constexpr (Bits > 8 * sizeof(Word)) return words[0] | uint64_t(words[Lanes]) << 32;
    return words[0];
  }

  template <class Word, unsigned Lanes, unsigned Bits>
  static void store(void *pin, uint64_t value) {
    auto *words = static_cast<Word *>(pin);
    value &= ~uint64_t(0) >> (64 - Bits);
    words[0] = Word(value);
    if constexpr (Bits > 8 * sizeof(Word)) words[Lanes] = Word(value >> 32);
  }

 private:
  struct Model;
  Model *model_ = nullptr;
};

}  // namespace nearmem

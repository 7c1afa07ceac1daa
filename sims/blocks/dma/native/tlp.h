// The TLP headers that cross the engine's ports (PCI Express Base Specification, 2.2.7 and 2.2.9).
#pragma once

#include "support.h"

namespace nearmem {

// As it lies on the pins: word 3 is the header's first.
struct Header {
  uint32_t word[4];
};

// A memory read or write.
struct Request {
  uint64_t address;  // of the first enabled byte
  unsigned bytes, dwords, tag, requester_id;
  bool is_write, is_long;

  static Request parse(const Header &header) {
    uint32_t first = header.word[3], second = header.word[2];
    Request request;
    request.is_write = first >> 30 & 1, request.is_long = first >> 29 & 1;
    request.dwords = ((first - 1) & 0x3ff) + 1;
    request.requester_id = second >> 16, request.tag = second >> 8 & 0xff;
    uint64_t address = request.is_long ? uint64_t(header.word[1]) << 32 | header.word[0] : header.word[1];
    unsigned first_enables = second & 0xf, last_enables = second >> 4 & 0xf;
    if (first & 0x9ffffc00 || address & 3) throw std::runtime_error("a TLP is no plain memory request");
    if (request.is_long != (address >> 32 != 0)) throw std::runtime_error("a TLP has the wrong address format");
    if (!first_enables || (request.dwords == 1) != !last_enables)
      throw std::runtime_error("a TLP's byte enables do not fit its length");
    if (address % 4096 + 4 * request.dwords > 4096) throw std::runtime_error("a TLP crosses 4 KiB");
    unsigned before = __builtin_ctz(first_enables);
    unsigned after = __builtin_clz(request.dwords == 1 ? first_enables : last_enables) - 28;
    request.address = address + before, request.bytes = 4 * request.dwords - before - after;
    return request;
  }

  unsigned header_bytes() const { return is_long ? 16 : 12; }
  // The blocks of 64 B that it touches: cache lines, and the most pieces that answer a read.
  unsigned blocks() const { return (address % 64 + bytes + 63) / 64; }
};

// Answers part of a read. With no `bytes` it says that the request is unsupported.
struct Completion {
  static constexpr unsigned HEADER_BYTES = 12;
  uint16_t tag, requester_id, lower_address;
  uint16_t bytes, bytes_due;

  unsigned dwords() const { return bytes ? (lower_address % 4 + bytes + 3) / 4 : 0; }
  bool is_last() const { return !bytes || bytes == bytes_due; }

  Header header() const {
    uint32_t first = (bytes ? 0x4a000000 : 0x0a000000) | (dwords() & 0x3ff);
    uint32_t second = (bytes ? 0 : 1 << 13) | (bytes_due & 0xfff);
    return {{0, uint32_t(requester_id) << 16 | tag << 8 | lower_address % 128, second, first}};
  }
};

}  // namespace nearmem

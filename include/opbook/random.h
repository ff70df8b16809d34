// Random numbers for kernels.
//
// The generator has no state. Number i of a key is a fixed function of the key and of i, so any
// thread, on any device, can compute any of them, in any order, and get the same value. The
// function is Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
#ifndef OPBOOK_RANDOM_H_
#define OPBOOK_RANDOM_H_

#include <opbook/portability.h>

#include <cmath>
#include <cstdint>

namespace opbook {

class RandomStream {
 public:
  // A kernel gets one from ctx.Random(). Streams of one key, with different numbers, are unrelated.
  OPBOOK_INLINE explicit RandomStream(uint64_t key, uint64_t stream = 0)
      : key_(key), stream_(stream) {}

  // 32 random bits.
  OPBOOK_INLINE uint32_t Bits(int64_t index) const {
    const Block block = Generate(static_cast<uint64_t>(index) >> 2);
    const uint32_t low = index & 1 ? block.b : block.a, high = index & 1 ? block.d : block.c;
    return index & 2 ? high : low;
  }

  // A multiple of 2^-24 in [0, 1), made of Bits(index).
  OPBOOK_INLINE float Uniform(int64_t index) const { return Fraction(Bits(index)); }

  // A standard normal number, made of Bits(2 * index) and the next by the Box-Muller transform.
  // Its last bits depend on the platform's log and cos.
  OPBOOK_INLINE float Normal(int64_t index) const {
    const float radius = std::sqrt(-2 * std::log(1 - Uniform(2 * index)));
    return radius * std::cos(6.2831853f * Uniform(2 * index + 1));
  }

  // Calls visit(i, Uniform(i)) for each i in [begin, end). No call may depend on another. It is a
  // quarter of the work, because the generator makes four numbers at a time.
  template <class Visit>
  OPBOOK_INLINE void EachUniform(int64_t begin, int64_t end, const Visit& visit) const {
    for (; begin < end && (begin & 3); ++begin) visit(begin, Uniform(begin));
    for (; begin < end && (end & 3); --end) visit(end - 1, Uniform(end - 1));
    const RandomStream self = *this;
    OPBOOK_SIMD
    for (int64_t i = begin >> 2; i < end >> 2; ++i) {
      const Block block = self.Generate(i);
      visit(4 * i, Fraction(block.a));
      visit(4 * i + 1, Fraction(block.b));
      visit(4 * i + 2, Fraction(block.c));
      visit(4 * i + 3, Fraction(block.d));
    }
  }

 private:
  struct Block {
    uint32_t a, b, c, d;
  };

  static OPBOOK_INLINE float Fraction(uint32_t bits) {
    return static_cast<int32_t>(bits >> 8) * 0x1p-24f;
  }
  static OPBOOK_INLINE uint32_t High(uint64_t x) { return static_cast<uint32_t>(x >> 32); }
  static OPBOOK_INLINE uint32_t Low(uint64_t x) { return static_cast<uint32_t>(x); }

  OPBOOK_INLINE Block Generate(uint64_t counter) const {
    Block x{Low(counter), High(counter), Low(stream_), High(stream_)};
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t left = uint64_t{0xd2511f53u} * x.a, right = uint64_t{0xcd9e8d57u} * x.c;
      x = {High(right) ^ x.b ^ (Low(key_) + round * 0x9e3779b9u), Low(right),
           High(left) ^ x.d ^ (High(key_) + round * 0xbb67ae85u), Low(left)};
    }
    return x;
  }

  uint64_t key_, stream_;
};

}  // namespace opbook

#endif  // OPBOOK_RANDOM_H_

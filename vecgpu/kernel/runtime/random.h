// A copy's generator: NumPy's SeedSequence and PCG64, and its ways of bounding integers.

namespace vg {

struct Wide {
  u64 high, low;

  VG_INLINE Wide operator+(Wide other) const {
    const u64 sum = low + other.low;
    return {high + other.high + (sum < low), sum};
  }
  VG_INLINE Wide operator*(Wide other) const {
    return {high_product(low, other.low) + high * other.low + low * other.high, low * other.low};
  }
};

VG_INLINE Wide advanced(Wide state, Wide increment) {
  return state * Wide{2549297995355413924ull, 4865540595714422341ull} + increment;
}

// Scrambles words with a key that moves on at every use.
template <u32 kFactor> struct Hasher {
  u32 key;

  VG_INLINE u32 operator()(u32 word) {
    word ^= key;
    key *= kFactor;
    word *= key;
    return word ^ word >> 16;
  }
};

struct Generator {
  // `kSpare` holds the unused half of a draw, with bit 32 set. `kSeed` is for `np_random_seed`.
  enum Word { kStateHigh, kStateLow, kIncrementHigh, kIncrementLow, kSpare, kSeed };

  u64* words;
#ifdef VG_CUDA
  i64 stride;
#else
  static constexpr i64 stride = 1;  // what is left fits in two registers
#endif
  u64 entropy;

  VG_INLINE u64& operator[](Word word) const { return words[word * stride]; }

#ifndef VG_CUDA
  VG_INLINE void prefetch() const {
    __builtin_prefetch(words + kStateHigh, 1);
    __builtin_prefetch(words + kSpare, 1);
  }
#endif

  static VG_OUTLINE void start(Generator self, u64 seed) {
    Hasher<0x931e8875> stir{0x43b0d7e5};
    u32 pool[4];
    VG_UNROLL for (int k = 0; k < 4; ++k) pool[k] = stir(k < 2 ? u32(seed >> 32 * k) : 0);
    VG_UNROLL for (int from = 0; from < 4; ++from) {
      VG_UNROLL for (int to = 0; to < 4; ++to) {
        if (from == to) continue;
        const u32 mixed = 0xca01f9dd * pool[to] - 0x4973f715 * stir(pool[from]);
        pool[to] = mixed ^ mixed >> 16;
      }
    }
    Hasher<0x58f38ded> expand{0x8b51f9dd};
    u64 material[4] = {};
    VG_UNROLL for (int k = 0; k < 8; ++k) material[k / 2] |= u64(expand(pool[k % 4])) << k % 2 * 32;

    const Wide increment = {material[2] << 1 | material[3] >> 63, material[3] << 1 | 1};
    const Wide state = advanced(increment + Wide{material[0], material[1]}, increment);
    self[kStateHigh] = state.high;
    self[kStateLow] = state.low;
    self[kIncrementHigh] = increment.high;
    self[kIncrementLow] = increment.low;
    self[kSpare] = 0;
    self[kSeed] = seed;
  }

  VG_INLINE void seed(u64 value) const { start(*this, value); }

  // Swaps streams with a generator whose words are in variables.
  VG_INLINE void exchange(u64& a, u64& b, u64& c, u64& d, u64& e, u64& f) const {
    u64* others[] = {&a, &b, &c, &d, &e, &f};
    VG_UNROLL for (int k = 0; k <= kSeed; ++k) {
      const u64 own = words[k * stride];
      words[k * stride] = *others[k];
      *others[k] = own;
    }
  }

  VG_INLINE u64 next64() const {
    const Generator& self = *this;
    // An increment is odd, so zero means never seeded. Gymnasium seeds on first use too.
    if (self[kIncrementLow] == 0) seed(entropy);
    const Wide state =
        advanced({self[kStateHigh], self[kStateLow]}, {self[kIncrementHigh], self[kIncrementLow]});
    self[kStateHigh] = state.high;
    self[kStateLow] = state.low;
    const u64 folded = state.high ^ state.low, turn = state.high >> 58;
    return folded >> turn | folded << (-turn & 63);
  }

  VG_INLINE u32 next32() const {
    const u64 spare = (*this)[kSpare];
    const u64 drawn = spare ? spare : next64();
    (*this)[kSpare] = spare ? 0 : drawn >> 32 | u64(1) << 32;
    return u32(drawn);
  }

  VG_INLINE f64 unit_double() const { return f64(i64(next64() >> 11)) * 0x1p-53; }

  // Rounding to float32 must not reach 1.
  VG_INLINE real unit() const {
    const real drawn = real(unit_double());
    return sizeof(real) == 4 && drawn == 1 ? real(1 - 0x1p-24) : drawn;
  }

  VG_INLINE f32 unit_float() const { return f32(next32() >> 8) * 0x1p-24f; }

  // `kBits` random bits. Narrow ones are cut from `store`, whose top set bit marks its end.
  template <int kBits> VG_INLINE u64 bits(u64& store) const {
    if constexpr (kBits == 64) return next64();
    else if constexpr (kBits == 32) return next32();
    else {
      if (store <= 1) store = next32() | u64(1) << 32;
      const u64 piece = store & ((1 << kBits) - 1);
      store >>= kBits;
      return piece;
    }
  }

  // Uniform on [0, last], by Lemire's multiply-and-reject.
  template <int kBits> VG_INLINE u64 up_to(u64 last, u64& store) const {
    constexpr u64 kAll = ~u64(0) >> (64 - kBits);
    if (last == 0) return 0;
    if (last == kAll) return bits<kBits>(store);
    const u64 count = last + 1;
    for (;;) {
      const u64 drawn = bits<kBits>(store), low = drawn * count & kAll;
      if (low >= count || low >= (kAll - last) % count) {
        return kBits == 64 ? high_product(drawn, count) : drawn * count >> kBits % 64;
      }
    }
  }

  VG_INLINE u64 up_to(u64 last) const {
    u64 unused = 0;
    return last >> 32 ? up_to<64>(last, unused) : up_to<32>(last, unused);
  }

  // The same by masking and rejecting, as shuffles do it. `last` is below 2 ** 32.
  VG_INLINE i64 masked_up_to(i64 last) const {
    if (last == 0) return 0;
    u32 mask = u32(last);
    VG_UNROLL for (int shift = 1; shift < 32; shift *= 2) mask |= mask >> shift;
    for (;;) {
      if (const i64 drawn = next32() & mask; drawn <= last) return drawn;
    }
  }

  // One of distributions.h.
  template <auto kDraw, class... T> VG_INLINE auto sample(T... parameters) const {
    return kDraw(*this, parameters...);
  }
};

VG_INLINE Generator generator(const Buffers& b, i64 i) {
#ifdef VG_CUDA
  return {b.generators + i, b.pitch, u64(b.entropy + i)};
#else
  return {b.generators + i * (Generator::kSeed + 1), u64(b.entropy + i)};
#endif
}

}  // namespace vg

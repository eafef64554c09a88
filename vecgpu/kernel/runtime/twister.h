// The Mersenne Twister, MT19937, as `np.random.RandomState` and `random.Random` draw from it.
// CPU only.

namespace vg {

constexpr u32 kKeyWords = 624;
// A normal that is left over: whether there is one, a gap, and its two halves.
constexpr int kSpareWords = 4;

// Where the state of a Python object is, and what it was when the present copy's call began.
struct Loan {
  u32 *key, *position, *spare;
  // `spare` points here if the object keeps that normal in an attribute.
  u32 own_spare[kSpareWords];
  u32 old_spare[kSpareWords], old_position, has_old_key, old_key[kKeyWords];

  VG_INLINE void remember() {
    __builtin_memcpy(old_spare, spare, sizeof old_spare);
    old_position = *position;
    has_old_key = false;
  }

  VG_INLINE void will_change_key() {
    if (!has_old_key) __builtin_memcpy(old_key, key, sizeof old_key);
    has_old_key = true;
  }

  VG_INLINE void take_back() const {
    __builtin_memcpy(spare, old_spare, sizeof old_spare);
    *position = old_position;
    if (has_old_key) __builtin_memcpy(key, old_key, sizeof old_key);
  }
};

VG_INLINE Loan& loan(i64* table) { return *reinterpret_cast<Loan*>(table); }

// NumPy's. It is either a copy's own words, or on loan.
struct Twister {
  u32* words;
  Loan* lent;

  VG_INLINE Twister(u32* own) : words(own), lent(nullptr) {}
  VG_INLINE Twister(i64* table) : words(loan(table).key), lent(&loan(table)) {}

  VG_INLINE u32* position() const { return lent ? lent->position : words + kKeyWords; }
  VG_INLINE u32* spare() const { return lent ? lent->spare : words + kKeyWords + 1; }

  VG_INLINE u32* key_to_change() const {
    if (lent) lent->will_change_key();
    return words;
  }

  VG_INLINE void set_spare(bool is_set, f64 normal) const {
    spare()[0] = is_set;
    spare()[1] = 0;
    __builtin_memcpy(spare() + 2, &normal, sizeof normal);
  }

  VG_INLINE f64 take_spare() const {
    f64 normal;
    __builtin_memcpy(&normal, spare() + 2, sizeof normal);
    set_spare(false, 0);
    return normal;
  }

  static VG_OUTLINE void twist(Twister self) {
    constexpr u32 kFar = 397, kLast = kKeyWords - 1;
    u32* key = self.key_to_change();
    const auto renew = [key](u32 at, u32 next, u32 far) __attribute__((always_inline)) {
      const u32 joined = (key[at] & 0x80000000) | (key[next] & 0x7fffffff);
      key[at] = key[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
    };
    for (u32 k = 0; k < kKeyWords - kFar; ++k) renew(k, k + 1, k + kFar);
    for (u32 k = kKeyWords - kFar; k < kLast; ++k) renew(k, k + 1, k - (kKeyWords - kFar));
    renew(kLast, 0, kFar - 1);
  }

  // The position is read once: another thread may be drawing from the same `random.Random`.
  VG_INLINE u32 next32() const {
    u32 at = __atomic_load_n(position(), __ATOMIC_RELAXED);
    if (__builtin_expect(at >= kKeyWords, false)) {
      twist(*this);
      at = 0;
    }
    __atomic_store_n(position(), at + 1, __ATOMIC_RELAXED);
    u32 word = words[at];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680;
    word ^= word << 15 & 0xefc60000;
    return word ^ word >> 18;
  }

  static VG_OUTLINE void start(Twister self, u32 word) {
    u32* key = self.key_to_change();
    for (u32 k = 0; k < kKeyWords; ++k) {
      key[k] = word;
      word = 1812433253 * (word ^ word >> 30) + k + 1;
    }
    *self.position() = kKeyWords;
    self.set_spare(false, 0);
  }

  VG_INLINE void seed(i64 value) const { start(*this, u32(value)); }

  // With no seed, the key is a SeedSequence's output, and an old generator keeps its position.
  static VG_OUTLINE void start_from_entropy(Twister self, u64 entropy) {
    Hasher<0x931e8875> stir{0x43b0d7e5};
    u32 pool[4];
    for (int k = 0; k < 4; ++k) pool[k] = stir(k < 2 ? u32(entropy >> 32 * k) : 0);
    for (int from = 0; from < 4; ++from) {
      for (int to = 0; to < 4; ++to) {
        if (from == to) continue;
        const u32 mixed = 0xca01f9dd * pool[to] - 0x4973f715 * stir(pool[from]);
        pool[to] = mixed ^ mixed >> 16;
      }
    }
    Hasher<0x58f38ded> expand{0x8b51f9dd};
    u32* key = self.key_to_change();
    for (u32 k = 0; k < kKeyWords; ++k) key[k] = expand(pool[k % 4]);
    key[0] = 0x80000000;
    self.set_spare(false, 0);
  }

  VG_INLINE void seed_from_entropy(i64 entropy, bool is_new) const {
    start_from_entropy(*this, entropy);
    if (is_new) *position() = kKeyWords - 1;
  }

  static VG_OUTLINE f64 next_double(Twister self) {
    const i64 high = self.next32() >> 5;
    return f64(high << 26 | self.next32() >> 6) * 0x1p-53;
  }

  VG_INLINE f64 unit_double() const { return next_double(*this); }

  // Rounding to float32 must not reach 1.
  VG_INLINE real unit() const {
    const real drawn = real(unit_double());
    return sizeof(real) == 4 && drawn == 1 ? real(1 - 0x1p-24) : drawn;
  }

  // Uniform on [0, last], by masking and rejecting.
  static VG_OUTLINE u64 masked(Twister self, u64 last) {
    if (last == 0) return 0;
    for (const u64 mask = ~u64(0) >> __builtin_clzll(last);;) {
      const u64 high = last >> 32 ? self.next32() : 0;
      if (const u64 drawn = (high << 32 | self.next32()) & mask; drawn <= last) return drawn;
    }
  }

  VG_INLINE u64 up_to(u64 last) const { return masked(*this, last); }
  VG_INLINE i64 masked_up_to(i64 last) const { return masked(*this, last); }

  // Narrow integers are cut from `store`, whose top set bit marks its end.
  template <int kBits> VG_OUTLINE u64 up_to(u64 last, u64& store) const {
    if (last == 0) return 0;
    for (const u64 mask = ~u64(0) >> __builtin_clzll(last);;) {
      if (store <= 1) store = next32() | u64(1) << 32;
      const u64 drawn = store & mask;
      store >>= kBits;
      if (drawn <= last) return drawn;
    }
  }

  // One of distributions.h.
  template <auto kDraw, class... T> VG_INLINE auto sample(T... parameters) const {
    return kDraw(*this, parameters...);
  }
};

// The standard library's has its own ways to seed, to bound an integer and to draw a normal.
struct PythonTwister : Twister {
  using Twister::Twister;

  static VG_OUTLINE void start_from_words(Twister self, u64 seed) {
    start(self, 19650218);
    u32 *key = self.words, at = 1, last = key[0];
    const auto put = [&](u32 word) __attribute__((always_inline)) {
      key[at] = last = word;
      at = at + 1 < kKeyWords ? at + 1 : 1;
    };
    for (u32 k = 0; k < kKeyWords; ++k) {
      const u32 half = seed >> 32 ? k % 2 : 0;
      put((key[at] ^ (last ^ last >> 30) * 1664525) + u32(seed >> 32 * half) + half);
    }
    for (u32 k = 1; k < kKeyWords; ++k) put((key[at] ^ (last ^ last >> 30) * 1566083941) - at);
    key[0] = 0x80000000;
  }

  VG_INLINE void seed(i64 value) const { start_from_words(*this, value < 0 ? 0 - u64(value) : value); }

  // From 1 to 64 bits. The low word comes first.
  static VG_INLINE u64 next_bits(Twister self, int count) {
    const u64 low = self.next32();
    return count <= 32 ? low >> (32 - count) : u64(self.next32() >> (64 - count)) << 32 | low;
  }

  VG_OUTLINE i64 getrandbits(i64 count) const { return count ? next_bits(*this, count) : 0; }

  static VG_OUTLINE i64 next_below(Twister self, u64 count) {
    for (const int width = 64 - __builtin_clzll(count);;) {
      if (const u64 drawn = next_bits(self, width); drawn < count) return drawn;
    }
  }

  VG_INLINE i64 below(i64 count) const { return next_below(*this, count); }
  VG_INLINE i64 masked_up_to(i64 last) const { return next_below(*this, last + 1); }

  // Box and Muller's pair.
  VG_OUTLINE f64 gauss() const {
    if (*spare()) return take_spare();
    const f64 angle = unit_double() * 6.283185307179586;
    const f64 radius = op::sqrt(-2 * op::log(1 - unit_double()));
    set_spare(true, ::sin(angle) * radius);
    return ::cos(angle) * radius;
  }
};

// An `np.random.Generator` in an arena, or on loan. In a loan, what the words were when the call
// began comes after them.
struct OtherGenerator : Generator {
  VG_INLINE OtherGenerator(u64* own) : Generator{own, 0} {}
  VG_INLINE OtherGenerator(i64* table) : Generator{reinterpret_cast<u64*>(table), 0} {}

  VG_INLINE void remember() const { __builtin_memcpy(words + kSeed, words, 8 * kSeed); }
  VG_INLINE void take_back() const { __builtin_memcpy(words, words + kSeed, 8 * kSeed); }
};

}  // namespace vg

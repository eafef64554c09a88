// Packs: the values of several copies side by side, in GCC's and Clang's vector types.

namespace vg {

#ifdef __AVX2__
constexpr int kRegisterBytes = 32;
#else
constexpr int kRegisterBytes = 16;
#endif
// One register of float32, or two of float64, which hide each other's latency.
constexpr int kLanes = kRegisterBytes / 4;

#if defined(__AVX2__) && defined(__FMA__) && !defined(__clang__)
#define VG_X86_BUILTINS
#elif defined(__AVX2__) && defined(__clang__)
// Clang drops such builtins from time to time, and then gets the portable code.
#if __has_builtin(__builtin_ia32_permdf256) && __has_builtin(__builtin_ia32_movmskps256) && \
    __has_builtin(__builtin_ia32_blendvps256) && __has_builtin(__builtin_ia32_blendvpd256) && \
    __has_builtin(__builtin_ia32_pshufb256) && __has_builtin(__builtin_ia32_extract128i256)
#define VG_X86_BUILTINS
#endif
#elif defined(__aarch64__) && !defined(__clang__)
// For the few instructions that GCC does not find by itself. <arm_neon.h> is slow to compile.
#define VG_NEON(instructions, ...) \
  ({ Vector<i32> out; asm(instructions : "=&w"(out) : __VA_ARGS__); out; })
#endif

template <class T> struct Register {
  typedef T type __attribute__((vector_size(kRegisterBytes)));
  typedef T unaligned __attribute__((vector_size(kRegisterBytes), aligned(1), may_alias));
};
template <class T> using Vector = typename Register<T>::type;

// Bytes and bools sit in 32-bit lanes, and other integers in 64-bit ones. True is all ones.
template <class T, bool = sizeof(T) == 1> struct Lane { using type = i64; using bits = i64; using word = u64; };
template <class T> struct Lane<T, true> { using type = i32; using bits = i32; using word = u32; };
template <> struct Lane<f64> { using type = f64; using bits = i64; using word = u64; };
template <> struct Lane<f32> { using type = f32; using bits = i32; using word = u32; };

template <class T> using Words = Vector<typename Lane<T>::word>;
template <class T> constexpr bool kIsByte = sizeof(T) == 1;
template <class T> constexpr int kParts = sizeof(typename Lane<T>::type) / 4;

// Written out, not looped: a loop would keep packs in memory until late, and compile 5x slower.
#define VG_EACH_PART(T, ...)                                            \
  { constexpr int p = 0; __VA_ARGS__; }                                 \
  if constexpr (kParts<T> == 2) { constexpr int p = kParts<T> - 1; __VA_ARGS__; }

// Vector shuffles are cheap only within 16 bytes, and take the lanes of two 64-bit parts in the
// order 0 1 4 5 2 3 6 7. Where most arithmetic is that wide, masks and bytes stay in that order.
constexpr bool kMasksArePaired = kLanes == 8 && sizeof(real) == 8;

constexpr int mask_position(int lane) {
  return kMasksArePaired ? (lane & 1) | (lane & 2) << 1 | (lane & 4) >> 1 : lane;
}

template <class T> struct Pack {
  using Part = Vector<typename Lane<T>::type>;
  using Bits = Vector<typename Lane<T>::bits>;
  static constexpr int kWidth = kLanes / kParts<T>;
  Part part[kParts<T>];

  Pack() = default;
  VG_INLINE Pack(T value) { VG_EACH_PART(T, part[p] = widened(value) - Part{}) }
  VG_INLINE T operator[](int lane) const { return T(part[lane / kWidth][position(lane)]); }
  VG_INLINE void set(int lane, T value) { part[lane / kWidth][position(lane)] = widened(value); }

  static constexpr int position(int lane) { return kIsByte<T> ? mask_position(lane) : lane % kWidth; }
  static VG_INLINE typename Lane<T>::type widened(T value) {
    if constexpr (kIsBool<T>) return -i32(value);
    else return value;
  }
};
using Mask = Pack<bool>;

template <class T> struct Element<Pack<T>> { using type = T; };

#define VG_RETURN_PARTS(T, ...)                                           \
  {                                                                       \
    Pack<T> result;                                                       \
    VG_EACH_PART(T, result.part[p] = typename Pack<T>::Part(__VA_ARGS__)) \
    return result;                                                        \
  }

// Inline, so that the compiler can find vector instructions for it.
#define VG_RETURN_LANES(T, ...)                                                    \
  {                                                                                \
    Pack<T> result = T(0);                                                         \
    VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) result.set(lane, __VA_ARGS__); \
    return result;                                                                 \
  }

// A pack in memory. Passing a pack itself to a function would keep it out of registers.
template <class T> struct Spilled {
  Pack<T> pack;

  VG_INLINE Spilled(Pack<T> value) { VG_EACH_PART(T, pack.part[p] = value.part[p]) }

  // One lane at a time, so that a lane's store is not held up by its neighbour's.
  typedef typename Lane<T>::type __attribute__((may_alias)) Stored;
  static constexpr int position(int lane) { return kIsByte<T> ? mask_position(lane) : lane; }
  VG_INLINE T operator[](int lane) const { return T(reinterpret_cast<const Stored*>(&pack)[position(lane)]); }
  VG_INLINE void set(int lane, T value) {
    reinterpret_cast<Stored*>(&pack)[position(lane)] = Pack<T>::widened(value);
  }
  // Loading a whole register would have to wait until every lane's store had reached the cache.
  VG_INLINE Pack<T> gathered() const
      VG_RETURN_LANES(T, T(reinterpret_cast<const volatile Stored*>(&pack)[position(lane)]))
};

template <class T, class Function, class... Args>
VG_OUTLINE void fill_lanes(Spilled<T>& result, Function function, const Spilled<Args>&... args) {
  for (int lane = 0; lane < kLanes; ++lane) result.set(lane, function(args[lane]...));
}

// For what has no vector instruction.
template <class T, class Function, class... Args>
VG_INLINE Pack<T> lane_by_lane(Function function, Pack<Args>... args) {
  Spilled<T> spilled(T(0));
  fill_lanes(spilled, function, Spilled<Args>(args)...);
  return spilled.gathered();
}

template <int... kFrom> VG_INLINE Vector<i32> shuffled(Vector<i32> a, Vector<i32> b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kFrom...);
#else
  return Vector<i32>(__builtin_shuffle(Vector<f32>(a), Vector<f32>(b), Vector<i32>{kFrom...}));
#endif
}

#ifdef __AVX2__
#define VG_ORDER(of_eight, of_four) VG_UNWRAP of_eight
#else
#define VG_ORDER(of_eight, of_four) VG_UNWRAP of_four
#endif
#define VG_UNWRAP(...) __VA_ARGS__
// Two vectors, interleaved within each 16 bytes.
#define VG_LOW_ONES VG_ORDER((0, 8, 1, 9, 4, 12, 5, 13), (0, 4, 1, 5))
#define VG_HIGH_ONES VG_ORDER((2, 10, 3, 11, 6, 14, 7, 15), (2, 6, 3, 7))

VG_INLINE Vector<i32> with_middle_swapped(Vector<i32> x) {
#ifdef VG_X86_BUILTINS
  return Vector<i32>(__builtin_ia32_permdf256(Vector<f64>(x), 0xd8));
#else
  return shuffled<VG_ORDER((0, 1, 4, 5, 2, 3, 6, 7), (0, 1, 2, 3))>(x, x);
#endif
}

// From a mask's order of lanes to another. Each is its own inverse.
VG_INLINE Vector<i32> natural(Vector<i32> x) { return kMasksArePaired ? with_middle_swapped(x) : x; }
VG_INLINE Vector<i32> paired(Vector<i32> x) { return kMasksArePaired ? x : with_middle_swapped(x); }

// The low 32 bits of each lane in a mask's order, given the first and last part of a pack of `T`.
template <class T, class Part> VG_INLINE Vector<i32> narrowed(Part first, Part last) {
  const Vector<i32> a = Vector<i32>(first), b = Vector<i32>(last);
  if constexpr (kIsByte<T>) return a;
  else if constexpr (kParts<T> == 1) return natural(a);
  else return paired(shuffled<VG_ORDER((0, 2, 8, 10, 4, 6, 12, 14), (0, 2, 4, 6))>(a, b));
}

// One part of 64-bit lanes, from their halves in a mask's order.
template <int kPart> VG_INLINE Vector<i64> joined(Vector<i32> low, Vector<i32> high) {
  const Vector<i32> a = paired(low), b = paired(high);
  if constexpr (kPart == 0) return Vector<i64>(shuffled<VG_LOW_ONES>(a, b));
  else return Vector<i64>(shuffled<VG_HIGH_ONES>(a, b));
}

#define VG_RETURN_MASK(T, ...)                                     \
  {                                                                \
    typename Pack<T>::Bits compared[kParts<T>];                    \
    VG_EACH_PART(T, compared[p] = typename Pack<T>::Bits(__VA_ARGS__)) \
    VG_RETURN_PARTS(bool, narrowed<T>(compared[0], compared[kParts<T> - 1])) \
  }

// A mask, laid out like one part of a pack of `T`.
template <class T, int kPart> VG_INLINE typename Pack<T>::Bits spread(Mask mask) {
  const Vector<i32> m = mask.part[0];
  if constexpr (kParts<T> == 1) return kIsByte<T> ? m : natural(m);
  else return joined<kPart>(m, m);
}

// The bits that are set in any pair of lanes.
VG_INLINE u64 merged(Vector<i32> lanes) {
  u64 bits = 0;
  VG_UNROLL for (int pair = 0; pair < kLanes / 2; ++pair) bits |= Vector<u64>(lanes)[pair];
  return bits;
}

// One bit for each lane.
VG_INLINE u32 bits_of(Mask mask) {
#ifdef VG_X86_BUILTINS
  return __builtin_ia32_movmskps256(Vector<f32>(natural(mask.part[0])));
#else
  const u64 bits = merged(natural(mask.part[0]) & Vector<i32>{VG_ORDER((1, 2, 4, 8, 16, 32, 64, 128), (1, 2, 4, 8))});
  return u32(bits | bits >> 32);
#endif
}

VG_INLINE bool any(Mask mask) {
#ifdef VG_X86_BUILTINS
  return __builtin_ia32_movmskps256(Vector<f32>(mask.part[0]));
#else
  return merged(mask.part[0]);
#endif
}

// Brings a whole lane back into the range of a narrower integer.
template <class T> VG_INLINE typename Pack<T>::Bits wrapped(Words<T> x) {
  using Bits = typename Pack<T>::Bits;
  if constexpr (sizeof(T) == 8) return Bits(x);
  else {
    constexpr typename Lane<T>::word kAll = (u64(1) << 8 * sizeof(T)) - 1, kSign = kIsSigned<T> ? kAll / 2 + 1 : 0;
    return Bits(((x & kAll) ^ kSign) - kSign);
  }
}

}  // namespace vg

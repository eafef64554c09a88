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
#endif

template <class T> struct Register {
  typedef T type __attribute__((vector_size(kRegisterBytes)));
  typedef T unaligned __attribute__((vector_size(kRegisterBytes), aligned(1), may_alias));
};
template <class T> using Vector = typename Register<T>::type;

// Integers of every size sit in 64-bit lanes. True is all ones.
template <class T> struct Lane { using type = i64; using bits = i64; };
template <> struct Lane<f64> { using type = f64; using bits = i64; };
template <> struct Lane<f32> { using type = f32; using bits = i32; };
template <> struct Lane<bool> { using type = i32; using bits = i32; };

template <class T> constexpr int kParts = sizeof(typename Lane<T>::type) / 4;

// Written out, not looped: a loop would keep packs in memory until late, and compile 5x slower.
#define VG_EACH_PART(T, ...)                                            \
  { constexpr int p = 0; __VA_ARGS__; }                                 \
  if constexpr (kParts<T> == 2) { constexpr int p = kParts<T> - 1; __VA_ARGS__; }

// Vector shuffles are cheap only within 16 bytes. So a mask of 8 holds its lanes in the order
// that they give, 0 1 4 5 2 3 6 7.
constexpr int mask_position(int lane) {
  return kLanes == 8 ? (lane & 1) | (lane & 2) << 1 | (lane & 4) >> 1 : lane;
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

  static constexpr int position(int lane) { return kIsBool<T> ? mask_position(lane) : lane % kWidth; }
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
  static constexpr int position(int lane) { return kIsBool<T> ? mask_position(lane) : lane; }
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

// From a mask's order of lanes to the natural one, and back.
VG_INLINE Vector<i32> reordered(Vector<i32> x) {
#ifdef VG_X86_BUILTINS
  return Vector<i32>(__builtin_ia32_permdf256(Vector<f64>(x), 0xd8));
#else
  return shuffled<VG_ORDER((0, 1, 4, 5, 2, 3, 6, 7), (0, 1, 2, 3))>(x, x);
#endif
}

// The mask for a comparison's results, given for the first and last part of a pack of `T`.
template <class T, class Compared> VG_INLINE Mask as_mask(Compared first, Compared last) {
  const Vector<i32> a = Vector<i32>(first), b = Vector<i32>(last);
  if constexpr (kIsBool<T>) VG_RETURN_PARTS(bool, a)
  else if constexpr (kParts<T> == 1) VG_RETURN_PARTS(bool, reordered(a))
  else VG_RETURN_PARTS(bool, shuffled<VG_ORDER((0, 2, 8, 10, 4, 6, 12, 14), (0, 2, 4, 6))>(a, b))
}

#define VG_RETURN_MASK(T, ...)                                     \
  {                                                                \
    typename Pack<T>::Bits compared[kParts<T>];                    \
    VG_EACH_PART(T, compared[p] = typename Pack<T>::Bits(__VA_ARGS__)) \
    return as_mask<T>(compared[0], compared[kParts<T> - 1]);       \
  }

// A mask, laid out like one part of a pack of `T`.
template <class T, int kPart> VG_INLINE typename Pack<T>::Bits spread(Mask mask) {
  using Bits = typename Pack<T>::Bits;
  const Vector<i32> m = mask.part[0];
  if constexpr (kParts<T> == 1) return kIsBool<T> ? m : reordered(m);
  else if constexpr (kPart == 0) return Bits(shuffled<VG_ORDER((0, 0, 1, 1, 4, 4, 5, 5), (0, 0, 1, 1))>(m, m));
  else return Bits(shuffled<VG_ORDER((2, 2, 3, 3, 6, 6, 7, 7), (2, 2, 3, 3))>(m, m));
}

// One bit for each lane.
VG_INLINE u32 bits_of(Mask mask) {
#ifdef VG_X86_BUILTINS
  return __builtin_ia32_movmskps256(Vector<f32>(reordered(mask.part[0])));
#else
  u32 bits = 0;
  VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) bits |= u32(mask[lane]) << lane;
  return bits;
#endif
}

VG_INLINE bool any(Mask mask) {
#ifdef VG_X86_BUILTINS
  return __builtin_ia32_movmskps256(Vector<f32>(mask.part[0]));
#else
  return bits_of(mask);
#endif
}

// Brings a 64-bit result back into the range of a narrower integer.
template <class T> VG_INLINE Vector<i64> wrapped(Vector<u64> x) {
  if constexpr (sizeof(T) == 8) return Vector<i64>(x);
  else {
    constexpr u64 kSign = kIsSigned<T> ? u64(1) << (8 * sizeof(T) - 1) : 0;
    return Vector<i64>(((x & ((u64(1) << 8 * sizeof(T)) - 1)) ^ kSign) - kSign);
  }
}

// Each lane's distance in bits from the first byte of a word.
template <int kPart> VG_INLINE Vector<u64> byte_shifts() {
  constexpr u64 kFirst = kPart * kLanes / 2;
  return (Vector<u64>{VG_ORDER((0, 1, 2, 3), (0, 1))} + kFirst) * 8;
}

#ifdef VG_X86_BUILTINS
typedef char Bytes __attribute__((vector_size(16)));
typedef u64 Words __attribute__((vector_size(16)));

// Four bytes, each widened to a lane.
template <class T> VG_INLINE Vector<i64> widened_bytes(u64 word) {
  const Bytes bytes = Bytes(Words{word});
  return Vector<i64>(kIsSigned<T> ? __builtin_ia32_pmovsxbq256(bytes) : __builtin_ia32_pmovzxbq256(bytes));
}

// The low bytes of lanes that are in a mask's order.
VG_INLINE u64 low_bytes(Vector<i32> lanes) {
  const Vector<u64> wanted = {0xffff0c08ffff0400, ~u64(0), 0x0c08ffff0400ffff, ~u64(0)};
  const auto placed = __builtin_ia32_pshufb256(Vector<char>(lanes), Vector<char>(wanted));
  return (Words(__builtin_ia32_extract128i256(Vector<i64>(placed), 0)) |
          Words(__builtin_ia32_extract128i256(Vector<i64>(placed), 1)))[0];
}
#endif

// Lanes from memory, `kStride` elements apart.
template <i64 kStride, class T> VG_INLINE Pack<T> read_lanes(const T* first) {
  using Stored = typename Lane<T>::type;
  if constexpr (kStride == 1 && sizeof(T) == sizeof(Stored)) {
    VG_RETURN_PARTS(T, reinterpret_cast<const typename Register<Stored>::unaligned*>(first)[p])
  } else if constexpr (kStride == 1 && sizeof(T) == 1) {
    u64 bytes = 0;
    __builtin_memcpy(&bytes, first, kLanes);
#ifdef VG_X86_BUILTINS
    if constexpr (kIsBool<T>) VG_RETURN_MASK(u8, widened_bytes<u8>(bytes >> 32 * p) > 0)
    else VG_RETURN_PARTS(T, widened_bytes<T>(bytes >> 32 * p))
#else
    if constexpr (kIsBool<T>) VG_RETURN_MASK(u8, ((bytes + Vector<u64>{}) >> byte_shifts<p>() & 0xff) != 0)
    else VG_RETURN_PARTS(T, wrapped<T>((bytes + Vector<u64>{}) >> byte_shifts<p>()))
#endif
  } else {
    VG_RETURN_LANES(T, first[lane * kStride])
  }
}

template <i64 kStride, class T> VG_INLINE void write_lanes(T* first, Pack<T> value) {
  using Stored = typename Lane<T>::type;
  if constexpr (kStride == 1 && sizeof(T) == sizeof(Stored)) {
    VG_EACH_PART(T, reinterpret_cast<typename Register<Stored>::unaligned*>(first)[p] = value.part[p])
#ifdef VG_X86_BUILTINS
  } else if constexpr (kStride == 1 && sizeof(T) == 1) {
    const Vector<i32> lanes = as_mask<T>(value.part[0], value.part[kParts<T> - 1]).part[0];
    const u64 bytes = low_bytes(kIsBool<T> ? lanes & 1 : lanes);
    __builtin_memcpy(first, &bytes, kLanes);
#else
  } else if constexpr (kStride == 1 && kIsBool<T>) {
    // Each product spreads four bits over four bytes.
    const u64 bits = bits_of(value);
    const u64 bytes = ((bits & 15) * 0x204081 | (bits >> 4) * 0x204081 << 32) & 0x0101010101010101;
    __builtin_memcpy(first, &bytes, kLanes);
  } else if constexpr (kStride == 1 && sizeof(T) == 1) {
    Vector<u64> placed = {};
    VG_EACH_PART(T, placed |= (Vector<u64>(value.part[p]) & 0xff) << byte_shifts<p>())
    u64 bytes = 0;
    VG_UNROLL for (int lane = 0; lane < kLanes / 2; ++lane) bytes |= placed[lane];
    __builtin_memcpy(first, &bytes, kLanes);
#endif
  } else {
    VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) first[lane * kStride] = value[lane];
  }
}

// Four neighbouring elements of each lane's row, by transposing.
template <i64 kStride>
VG_INLINE void write_four(f32* first, Pack<f32> a, Pack<f32> b, Pack<f32> c, Pack<f32> d) {
#define VG_LOW_ONES VG_ORDER((0, 8, 1, 9, 4, 12, 5, 13), (0, 4, 1, 5))
#define VG_HIGH_ONES VG_ORDER((2, 10, 3, 11, 6, 14, 7, 15), (2, 6, 3, 7))
  const Vector<i32> w = Vector<i32>(a.part[0]), x = Vector<i32>(b.part[0]);
  const Vector<i32> y = Vector<i32>(c.part[0]), z = Vector<i32>(d.part[0]);
  const Vector<i32> wy0 = shuffled<VG_LOW_ONES>(w, y), wy1 = shuffled<VG_HIGH_ONES>(w, y);
  const Vector<i32> xz0 = shuffled<VG_LOW_ONES>(x, z), xz1 = shuffled<VG_HIGH_ONES>(x, z);
  const Vector<i32> rows[] = {shuffled<VG_LOW_ONES>(wy0, xz0), shuffled<VG_HIGH_ONES>(wy0, xz0),
                              shuffled<VG_LOW_ONES>(wy1, xz1), shuffled<VG_HIGH_ONES>(wy1, xz1)};
#undef VG_LOW_ONES
#undef VG_HIGH_ONES
  VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    const char* row = reinterpret_cast<const char*>(rows + lane % 4) + lane / 4 * 16;
    __builtin_memcpy(first + lane * kStride, row, 16);
  }
}

}  // namespace vg

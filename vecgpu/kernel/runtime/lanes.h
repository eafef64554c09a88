// The IR's operations on packs.
// Each gives bit for bit what its scalar twin gives, so results do not depend on the batch.

namespace vg {
namespace op {

#define VG_DEFINE(name, symbol)                                                               \
  template <class T> VG_INLINE Pack<T> name(Pack<T> a, Pack<T> b) {                           \
    if constexpr (kIsFloat<T>) VG_RETURN_PARTS(T, a.part[p] symbol b.part[p])                 \
    else VG_RETURN_PARTS(T, wrapped<T>(Words<T>(a.part[p]) symbol Words<T>(b.part[p])))       \
  }
VG_DEFINE(add, +) VG_DEFINE(sub, -) VG_DEFINE(mul, *)
#undef VG_DEFINE

#define VG_DEFINE(name, symbol)                                   \
  template <class T> VG_INLINE Pack<T> name(Pack<T> a, Pack<T> b) \
      VG_RETURN_PARTS(T, a.part[p] symbol b.part[p])
VG_DEFINE(div, /) VG_DEFINE(bit_and, &) VG_DEFINE(bit_or, |) VG_DEFINE(bit_xor, ^)
#undef VG_DEFINE

template <class T> VG_INLINE Pack<T> neg(Pack<T> x) {
  if constexpr (kIsFloat<T>) VG_RETURN_PARTS(T, -x.part[p])
  else return sub(Pack<T>(0), x);
}

template <class T> VG_INLINE Pack<T> invert(Pack<T> x) {
  if constexpr (kIsBool<T>) VG_RETURN_PARTS(T, ~x.part[p])
  else VG_RETURN_PARTS(T, wrapped<T>(Words<T>(~x.part[p])))
}

// Bools and u64 are ordered as unsigned lanes; every other integer fits a signed one.
template <class T> VG_INLINE Mask lt(Pack<T> a, Pack<T> b) {
  if constexpr (kIsBool<T> || (sizeof(T) == 8 && !kIsSigned<T>)) VG_RETURN_MASK(T, Words<T>(a.part[p]) < Words<T>(b.part[p]))
  else VG_RETURN_MASK(T, a.part[p] < b.part[p])
}

template <class T> VG_INLINE Mask eq(Pack<T> a, Pack<T> b) VG_RETURN_MASK(T, a.part[p] == b.part[p])
template <class T> VG_INLINE Mask ne(Pack<T> a, Pack<T> b) { return invert(eq(a, b)); }

template <class T> VG_INLINE Mask le(Pack<T> a, Pack<T> b) {
  if constexpr (kIsFloat<T>) VG_RETURN_MASK(T, a.part[p] <= b.part[p])
  else return invert(lt(b, a));
}

template <class T> VG_INLINE Pack<T> select(Mask mask, Pack<T> a, Pack<T> b) {
  using Bits = typename Pack<T>::Bits;
#ifdef VG_X86_BUILTINS
  // Masks are better left as logic, which folds with constants.
  if constexpr (!kIsBool<T>)
    VG_RETURN_PARTS(T, __builtin_ia32_blendvps256(Vector<f32>(b.part[p]), Vector<f32>(a.part[p]),
                                                  Vector<f32>(spread<T, p>(mask))))
#endif
  VG_RETURN_PARTS(T, (Bits(a.part[p]) & spread<T, p>(mask)) | (Bits(b.part[p]) & ~spread<T, p>(mask)))
}

template <class T> VG_INLINE Pack<T> copysign(Pack<T> a, Pack<T> b) {
  using Bits = typename Pack<T>::Bits;
  const Bits sign = Bits(Pack<T>(T(-0.0)).part[0]);
  VG_RETURN_PARTS(T, (Bits(a.part[p]) & ~sign) | (Bits(b.part[p]) & sign))
}

template <class T> VG_INLINE Pack<T> abs(Pack<T> x) { return copysign(x, Pack<T>(0)); }

template <class T> VG_INLINE Pack<T> where_odd(Pack<T> turns, Pack<T> a, Pack<T> b) {
#ifdef VG_X86_BUILTINS
  if constexpr (sizeof(T) == 8) VG_RETURN_PARTS(T, __builtin_ia32_blendvpd256(b.part[p], a.part[p], Vector<T>(Words<T>(turns.part[p]) << 63)))
  else VG_RETURN_PARTS(T, __builtin_ia32_blendvps256(b.part[p], a.part[p], Vector<T>(Words<T>(turns.part[p]) << 31)))
#else
  VG_RETURN_PARTS(T, Words<T>(b.part[p]) ^ ((Words<T>(a.part[p]) ^ Words<T>(b.part[p])) & -(Words<T>(turns.part[p]) & 1)))
#endif
}

template <class T> VG_INLINE Pack<T> negated_past_half(Pack<T> turns, Pack<T> x)
    VG_RETURN_PARTS(T, Words<T>(x.part[p]) ^ Words<T>(turns.part[p]) >> 1 << (8 * sizeof(T) - 1))

#define VG_DEFINE(name)                                                           \
  template <class T, class... Rest> VG_INLINE auto name(Pack<T> x, Rest... rest) { \
    return lane_by_lane<decltype(name(x[0], rest[0]...))>(                        \
        [](auto... lane) { return name(lane...); }, x, rest...);                  \
  }
VG_UNARY_FUNCTIONS(VG_DEFINE) VG_BINARY_FUNCTIONS(VG_DEFINE)
VG_DEFINE(mul_overflows) VG_DEFINE(power_overflows)
#undef VG_DEFINE

// Their scalar twins are templates, which would win against a parameter pack.
#define VG_DEFINE(name)                                                     \
  template <class T> VG_INLINE Pack<T> name(Pack<T> a, Pack<T> b) {         \
    return lane_by_lane<T>([](T x, T y) { return name(x, y); }, a, b);      \
  }
VG_DEFINE(shift_left) VG_DEFINE(shift_right) VG_DEFINE(quotient) VG_DEFINE(integer_power)
#undef VG_DEFINE

// Most remainders wrap a place or a turn around, which takes no division.
template <class T> VG_INLINE Pack<T> remainder(Pack<T> a, Pack<T> b) {
  const Pack<T> rest = select(lt(a, b), a, sub(a, b));
  const Mask is_near = bit_and(lt(rest, b), lt(neg(b), rest));
  if (kIsSigned<T> && !any(invert(bit_and(is_near, lt(Pack<T>(0), b))))) return rest;
  return lane_by_lane<T>([](T x, T y) { return remainder(x, y); }, a, b);
}

#if __clang_major__ >= 18
#define VG_DEFINE(name)                                                             \
  template <class T, class... Rest> VG_INLINE Pack<T> name(Pack<T> x, Rest... rest) \
      VG_RETURN_PARTS(T, __builtin_elementwise_##name(x.part[p], rest.part[p]...))
VG_ROUNDING_FUNCTIONS(VG_DEFINE) VG_DEFINE(fma)
#undef VG_DEFINE
#elif defined(VG_X86_BUILTINS) && !defined(__clang__)
#define VG_DEFINE(T, ps)                                                                       \
  VG_INLINE Pack<T> rint(Pack<T> x) VG_RETURN_PARTS(T, __builtin_ia32_round##ps(x.part[p], 8))   \
  VG_INLINE Pack<T> floor(Pack<T> x) VG_RETURN_PARTS(T, __builtin_ia32_round##ps(x.part[p], 9))  \
  VG_INLINE Pack<T> ceil(Pack<T> x) VG_RETURN_PARTS(T, __builtin_ia32_round##ps(x.part[p], 10))  \
  VG_INLINE Pack<T> trunc(Pack<T> x) VG_RETURN_PARTS(T, __builtin_ia32_round##ps(x.part[p], 11)) \
  VG_INLINE Pack<T> sqrt(Pack<T> x) VG_RETURN_PARTS(T, __builtin_ia32_sqrt##ps(x.part[p]))       \
  VG_INLINE Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c)                                       \
      VG_RETURN_PARTS(T, __builtin_ia32_vfmadd##ps(a.part[p], b.part[p], c.part[p]))
VG_DEFINE(f64, pd256) VG_DEFINE(f32, ps256)
#undef VG_DEFINE
#else
#define VG_DEFINE(name)                                                             \
  template <class T, class... Rest> VG_INLINE Pack<T> name(Pack<T> x, Rest... rest) \
      VG_RETURN_LANES(T, name(x[lane], rest[lane]...))
VG_ROUNDING_FUNCTIONS(VG_DEFINE) VG_DEFINE(fma)
#undef VG_DEFINE
#endif

// With the whole quotient, one fused multiply-add gives the remainder exactly.
template <class T> VG_INLINE Pack<T> fmod(Pack<T> a, Pack<T> b) {
  const Pack<T> size = abs(a), step = abs(b), whole = trunc(div(size, step));
  const Mask in_range = bit_and(lt(whole, Pack<T>(0x1p22)), lt(step, Pack<T>(0x1p127)));
  if (__builtin_expect(any(invert(in_range)), 0)) {
    return lane_by_lane<T>([](T x, T y) { return fmod(x, y); }, a, b);
  }
  const Pack<T> rest = fma(neg(whole), step, size);
  // Rounding can make the quotient one too large.
  return copysign(select(lt(rest, Pack<T>(0)), add(rest, step), rest), a);
}

}  // namespace op

template <class To, class From> VG_INLINE Pack<To> convert_float(Pack<From> x) {
  if constexpr (sizeof(To) == sizeof(From)) return x;
#if defined(VG_X86_BUILTINS) && !defined(__clang__)
  else if constexpr (sizeof(To) == 8)
    VG_RETURN_PARTS(To, __builtin_ia32_cvtps2pd256(__builtin_ia32_vextractf128_ps256(x.part[0], p)))
  else
    VG_RETURN_PARTS(To, __builtin_ia32_vinsertf128_ps256(
                            __builtin_ia32_ps256_ps(__builtin_ia32_cvtpd2ps256(x.part[0])),
                            __builtin_ia32_cvtpd2ps256(x.part[1]), 1))
#elif defined(VG_NEON)
  else if constexpr (sizeof(To) == 8)
    VG_RETURN_PARTS(To, p ? VG_NEON("fcvtl2 %0.2d, %1.4s", "w"(x.part[0])) : VG_NEON("fcvtl %0.2d, %1.2s", "w"(x.part[0])))
  else VG_RETURN_PARTS(To, VG_NEON("fcvtn %0.2s, %1.2d\n fcvtn2 %0.4s, %2.2d", "w"(x.part[0]), "w"(x.part[1])))
#else
  else VG_RETURN_LANES(To, convert<To>(x[lane]))
#endif
}

template <class T> VG_INLINE Pack<i64> widened_bytes(Pack<T> x)
    VG_RETURN_PARTS(i64, joined<p>(x.part[0], kIsSigned<T> ? x.part[0] >> 31 : Vector<i32>{}))

template <class To, class From> VG_INLINE Pack<To> convert(Pack<From> x) {
  using Bits = typename Pack<To>::Bits;
  if constexpr (kIsBool<To> && kIsBool<From>) return x;
  else if constexpr (kIsBool<To>) return op::ne(x, Pack<From>(0));
  else if constexpr (kIsBool<From>) VG_RETURN_PARTS(To, Bits(Pack<To>(1).part[0]) & spread<To, p>(x))
  else if constexpr (kIsFloat<To> && kIsFloat<From>) return convert_float<To>(x);
  else if constexpr (kIsByte<From> && !kIsByte<To>) return convert<To>(widened_bytes(x));
  else if constexpr (kIsByte<To> && kIsByte<From> && kIsSigned<To> == kIsSigned<From>) return x;
  else if constexpr (kIsByte<To> && !kIsFloat<From>)
    VG_RETURN_PARTS(To, wrapped<To>(Words<To>(narrowed<From>(x.part[0], x.part[kParts<From> - 1]))))
  else if constexpr (!kIsFloat<To> && !kIsFloat<From>) VG_RETURN_PARTS(To, wrapped<To>(Words<To>(x.part[p])))
  else {
    // AVX2 cannot convert 64-bit integers, but below 2**51 they are a double's low bits.
    const Pack<f64> shift = 0x1.8p52;
    const Vector<u64> zero = Vector<u64>(shift.part[0]);
    if constexpr (kIsFloat<To>) {
      constexpr u64 kLowest = kIsSigned<From> ? u64(1) << 50 : 0;
      Pack<f64> shifted;
      Pack<i64> excess;
      VG_EACH_PART(From, shifted.part[p] = Vector<f64>(Vector<u64>(x.part[p]) + zero);
                   excess.part[p] = Vector<i64>((Vector<u64>(x.part[p]) + kLowest) >> 51))
      if (__builtin_expect(!any(op::lt(Pack<i64>(0), excess)), 1)) {
        return convert_float<To>(op::sub(shifted, shift));
      }
    } else {
      const Pack<f64> whole = op::trunc(convert_float<f64>(x)), shifted = op::add(whole, shift);
      if (__builtin_expect(!any(op::invert(op::lt(op::abs(whole), Pack<f64>(0x1p51)))), 1)) {
        Pack<i64> integer;
        VG_EACH_PART(i64, integer.part[p] = Vector<i64>(Vector<u64>(shifted.part[p]) - zero))
        return convert<To>(integer);
      }
    }
    return lane_by_lane<To>([](From lane) {
      if constexpr (kIsFloat<To>) return To(lane);
      // A flagged lane may hold a NaN, or a number whose cast C++ leaves undefined.
      else if (!(-0x1p63 <= lane && lane < 0x1p64)) return To(0);
      else return lane < 0x1p63 ? To(i64(lane)) : To(u64(lane));
    }, x);
  }
}

template <class T> VG_INLINE Pack<T> look_up(const T* table, Pack<i64> index)
    VG_RETURN_LANES(T, table[index[lane]])

template <template <class, i64> class Place, i64 kStride, class... T>
VG_INLINE void store_neighbours(Place<f32, kStride> first, Pack<T>... values) {
  write_neighbours<kStride>(first.address, convert<f32>(values)...);
}

// The generators of a pack's copies. They draw one by one, and a copy that is flagged later has
// its draws taken back.
template <class Buffers> struct Draws {
  static constexpr int kWords = 6;

  const Buffers& b;
  i64 first;
  bool has_drawn = false;
  u64 before[kLanes][kWords];

  VG_INLINE Draws(const Buffers& b, i64 first) : b(b), first(first) {}

  VG_INLINE void remember(Mask) {
    if (!has_drawn) __builtin_memcpy(before, generator(b, first).words, sizeof before);
    has_drawn = true;
  }

  template <class T, class Draw, class... Args>
  VG_INLINE Pack<T> each(Draw draw, Mask mask, Pack<Args>... args) const {
    Spilled<T> drawn(T(0));
    fill(drawn, generator(b, first), draw, bits_of(mask), Spilled<Args>(args)...);
    return drawn.gathered();
  }

  template <class T, class Generator, class Draw, class... Args>
  static VG_OUTLINE void fill(Spilled<T>& drawn, Generator first, Draw draw, u32 lanes,
                              const Spilled<Args>&... args) {
    for (; lanes; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      Generator own = first;
      own.words += lane * kWords;
      own.entropy += lane;
      drawn.set(lane, draw(own, args[lane]...));
    }
  }

  VG_INLINE void take_back(Mask mask) const {
    for (u32 lanes = has_drawn ? bits_of(mask) : 0; lanes; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      __builtin_memcpy(generator(b, first + lane).words, before[lane], sizeof before[lane]);
    }
  }
};

template <class Function, class T>
VG_OUTLINE void redo_lanes(Spilled<T>& result, u32 lanes, const Spilled<T>& x) {
  for (; lanes; lanes &= lanes - 1) result.set(__builtin_ctz(lanes), Function::call(x[__builtin_ctz(lanes)]));
}

template <class Function, class T>
VG_INLINE Pack<T> redo_where(Mask mask, Pack<T> usual, Pack<T> x) {
  if (__builtin_expect(!any(mask), 1)) return usual;
  Spilled<T> result(usual);
  redo_lanes<Function>(result, bits_of(mask), Spilled<T>(x));
  return result.gathered();
}

}  // namespace vg

// The IR's operations for several copies at once, on GCC's and Clang's vector types.
// Each gives bit for bit what its scalar twin gives, so results do not depend on the batch.

namespace vg {

#ifdef __AVX2__
constexpr int kWidth = 4;
#else
constexpr int kWidth = 2;
#endif
// Several registers side by side hide the latency of long chains of arithmetic.
constexpr int kParts = 2;
constexpr int kLanes = kWidth * kParts;

#if defined(__AVX2__) && defined(__FMA__) && !defined(__clang__)
#define VG_X86_BUILTINS
#endif

#define VG_EACH_PART(p) VG_UNROLL for (int p = 0; p < kParts; ++p)
#define VG_EACH_LANE(l) VG_UNROLL for (int l = 0; l < kLanes; ++l)

template <class T> struct Register {
  typedef T type __attribute__((vector_size(kWidth * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(kWidth * sizeof(T)), aligned(1), may_alias));
};
template <class T> using Vector = typename Register<T>::type;

// Integers of every size sit in 64-bit lanes, and true is all ones: one kind of mask fits all.
template <class T> struct Lane { using type = i64; using bits = i64; };
template <> struct Lane<f64> { using type = f64; using bits = i64; };
template <> struct Lane<f32> { using type = f32; using bits = i32; };

template <class T> struct Pack {
  using Part = Vector<typename Lane<T>::type>;
  using Bits = Vector<typename Lane<T>::bits>;
  Part part[kParts];

  VG_INLINE Pack() = default;
  VG_INLINE Pack(T value) { VG_EACH_PART(p) part[p] = widened(value) - Part{}; }
  VG_INLINE T operator[](int lane) const { return T(part[lane / kWidth][lane % kWidth]); }
  VG_INLINE void set(int lane, T value) { part[lane / kWidth][lane % kWidth] = widened(value); }

  static VG_INLINE typename Lane<T>::type widened(T value) {
    if constexpr (kIsBool<T>) return -i64(value);
    else return value;
  }
};
using Mask = Pack<bool>;

template <class T> struct Element<Pack<T>> { using type = T; };

#define VG_RETURN_PARTS(T, expression)                               \
  Pack<T> result;                                                    \
  VG_EACH_PART(p) result.part[p] = typename Pack<T>::Part(expression); \
  return result

#define VG_RETURN_LANES(T, expression) \
  Pack<T> result = T(0);               \
  VG_EACH_LANE(l) result.set(l, expression); \
  return result

// One bit for each lane.
VG_INLINE u32 bits_of(Mask mask) {
  u32 bits = 0;
#ifdef VG_X86_BUILTINS
  VG_EACH_PART(p) bits |= __builtin_ia32_movmskpd256(Vector<f64>(mask.part[p])) << p * kWidth;
#else
  VG_EACH_LANE(l) bits |= u32(mask[l]) << l;
#endif
  return bits;
}

VG_INLINE bool any(Mask mask) { return bits_of(mask) != 0; }

template <class Compared> VG_INLINE Vector<i64> as_mask(Compared compared) {
  return __builtin_convertvector(compared, Vector<i64>);
}

// Brings a 64-bit result back into the range of a narrower integer.
template <class T> VG_INLINE Vector<i64> wrapped(Vector<u64> x) {
  if constexpr (sizeof(T) == 8 || kIsBool<T>) return Vector<i64>(x);
  else {
    constexpr u64 kSign = kIsSigned<T> ? u64(1) << (8 * sizeof(T) - 1) : 0;
    return Vector<i64>(((x & ((u64(1) << 8 * sizeof(T)) - 1)) ^ kSign) - kSign);
  }
}

namespace op {

#define VG_DEFINE(name, symbol)                                                                \
  template <class T> VG_INLINE Pack<T> name(Pack<T> a, Pack<T> b) {                            \
    if constexpr (kIsFloat<T>) { VG_RETURN_PARTS(T, a.part[p] symbol b.part[p]); }             \
    else { VG_RETURN_PARTS(T, wrapped<T>(Vector<u64>(a.part[p]) symbol Vector<u64>(b.part[p]))); } \
  }
VG_DEFINE(add, +) VG_DEFINE(sub, -) VG_DEFINE(mul, *)
#undef VG_DEFINE

#define VG_DEFINE(name, symbol)                                     \
  template <class T> VG_INLINE Pack<T> name(Pack<T> a, Pack<T> b) { \
    VG_RETURN_PARTS(T, a.part[p] symbol b.part[p]);                 \
  }
VG_DEFINE(div, /) VG_DEFINE(bit_and, &) VG_DEFINE(bit_or, |) VG_DEFINE(bit_xor, ^)
#undef VG_DEFINE

// Bools and u64 are ordered as unsigned lanes; every other integer fits a signed one.
#define VG_DEFINE(name, symbol)                                                      \
  template <class T> VG_INLINE Mask name(Pack<T> a, Pack<T> b) {                     \
    if constexpr (kIsBool<T> || (!kIsSigned<T> && sizeof(T) == 8)) {                 \
      VG_RETURN_PARTS(bool, Vector<u64>(a.part[p]) symbol Vector<u64>(b.part[p]));   \
    } else { VG_RETURN_PARTS(bool, as_mask(a.part[p] symbol b.part[p])); }           \
  }
VG_DEFINE(lt, <) VG_DEFINE(le, <=) VG_DEFINE(eq, ==) VG_DEFINE(ne, !=)
#undef VG_DEFINE

template <class T> VG_INLINE Pack<T> neg(Pack<T> x) {
  if constexpr (kIsFloat<T>) { VG_RETURN_PARTS(T, -x.part[p]); }
  else return sub(Pack<T>(0), x);
}

template <class T> VG_INLINE Pack<T> invert(Pack<T> x) {
  VG_RETURN_PARTS(T, wrapped<T>(Vector<u64>(~x.part[p])));
}

template <class T> VG_INLINE Pack<T> select(Mask mask, Pack<T> a, Pack<T> b) {
  using Bits = typename Pack<T>::Bits;
  Pack<T> result;
  VG_EACH_PART(p) {
    Bits chosen = __builtin_convertvector(mask.part[p], Bits);
    result.part[p] = typename Pack<T>::Part((Bits(a.part[p]) & chosen) | (Bits(b.part[p]) & ~chosen));
  }
  return result;
}

template <class T> VG_INLINE Pack<T> copysign(Pack<T> a, Pack<T> b) {
  using Bits = typename Pack<T>::Bits;
  const Bits sign = Bits(Pack<T>(T(-0.0)).part[0]);
  VG_RETURN_PARTS(T, (Bits(a.part[p]) & ~sign) | (Bits(b.part[p]) & sign));
}

template <class T> VG_INLINE Pack<T> abs(Pack<T> x) { return copysign(x, Pack<T>(0)); }

template <int kBit, class T> VG_INLINE Mask has_bit(Pack<T> x) {
  VG_RETURN_PARTS(bool, as_mask((typename Pack<T>::Bits(x.part[p]) & (1 << kBit)) == (1 << kBit)));
}

// What has no vector instruction runs lane by lane.
#define VG_DEFINE(name) \
  template <class T> VG_INLINE Pack<T> name(Pack<T> x) { VG_RETURN_LANES(T, name(x[l])); }
VG_UNARY_FUNCTIONS(VG_DEFINE) VG_ROUNDING_FUNCTIONS(VG_DEFINE)
#undef VG_DEFINE

#define VG_DEFINE(name)                                                   \
  template <class T> VG_INLINE auto name(Pack<T> a, Pack<T> b) {          \
    VG_RETURN_LANES(decltype(name(a[0], b[0])), name(a[l], b[l]));        \
  }
VG_BINARY_FUNCTIONS(VG_DEFINE)
VG_DEFINE(quotient) VG_DEFINE(remainder) VG_DEFINE(shift_left) VG_DEFINE(shift_right)
VG_DEFINE(integer_power) VG_DEFINE(mul_overflows) VG_DEFINE(power_overflows)
#undef VG_DEFINE

template <class T> VG_INLINE Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c) {
  VG_RETURN_LANES(T, fma(a[l], b[l], c[l]));
}

#ifdef VG_X86_BUILTINS
#define VG_DEFINE(T, suffix)                                                                      \
  VG_INLINE Pack<T> rint(Pack<T> x) { VG_RETURN_PARTS(T, __builtin_ia32_round##suffix(x.part[p], 8)); }   \
  VG_INLINE Pack<T> floor(Pack<T> x) { VG_RETURN_PARTS(T, __builtin_ia32_round##suffix(x.part[p], 9)); }  \
  VG_INLINE Pack<T> ceil(Pack<T> x) { VG_RETURN_PARTS(T, __builtin_ia32_round##suffix(x.part[p], 10)); }  \
  VG_INLINE Pack<T> trunc(Pack<T> x) { VG_RETURN_PARTS(T, __builtin_ia32_round##suffix(x.part[p], 11)); } \
  VG_INLINE Pack<T> sqrt(Pack<T> x) { VG_RETURN_PARTS(T, __builtin_ia32_sqrt##suffix(x.part[p])); }       \
  VG_INLINE Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c) {                                        \
    VG_RETURN_PARTS(T, __builtin_ia32_vfmadd##suffix(a.part[p], b.part[p], c.part[p]));           \
  }
VG_DEFINE(f64, pd256) VG_DEFINE(f32, ps)
#undef VG_DEFINE
#endif

// With the whole quotient, one fused multiply-add gives the remainder exactly.
template <class T> VG_INLINE Pack<T> fmod(Pack<T> a, Pack<T> b) {
  const Pack<T> size = abs(a), step = abs(b), whole = trunc(div(size, step));
  const Mask in_range = bit_and(lt(whole, Pack<T>(0x1p22)), lt(step, Pack<T>(0x1p127)));
  if (__builtin_expect(any(invert(in_range)), 0)) { VG_RETURN_LANES(T, fmod(a[l], b[l])); }
  const Pack<T> rest = fma(neg(whole), step, size);
  // Rounding can make the quotient one too large.
  return copysign(select(lt(rest, Pack<T>(0)), add(rest, step), rest), a);
}

}  // namespace op

template <class To, class From> VG_INLINE Pack<To> convert(Pack<From> x) {
  using Part = typename Pack<To>::Part;
  if constexpr (kIsBool<To> && kIsBool<From>) return x;
  else if constexpr (kIsBool<To>) return op::ne(x, Pack<From>(0));
  else if constexpr (kIsBool<From>) return op::select(x, Pack<To>(1), Pack<To>(0));
  else if constexpr (kIsFloat<To> && kIsFloat<From>) {
    VG_RETURN_PARTS(To, __builtin_convertvector(x.part[p], Part));
  } else if constexpr (!kIsFloat<To> && !kIsFloat<From>) {
    VG_RETURN_PARTS(To, wrapped<To>(Vector<u64>(x.part[p])));
  } else {
    // AVX2 cannot convert 64-bit integers, but below 2**51 they are a double's low bits.
    const Pack<f64> shift = 0x1.8p52;
    if constexpr (kIsFloat<To>) {
      Pack<f64> shifted;
      Pack<u64> offset;
      VG_EACH_PART(p) {
        shifted.part[p] = Vector<f64>(Vector<u64>(x.part[p]) + Vector<u64>(shift.part[p]));
        offset.part[p] = Vector<i64>((Vector<u64>(x.part[p]) + (u64(kIsSigned<From>) << 51)) >> 51);
      }
      if (!any(op::lt(Pack<i64>(kIsSigned<From>), convert<i64>(offset)))) {
        return convert<To>(op::sub(shifted, shift));
      }
    } else {
      const Pack<f64> whole = op::trunc(convert<f64>(x)), shifted = op::add(whole, shift);
      if (!any(op::invert(op::lt(op::abs(whole), Pack<f64>(0x1p51))))) {
        VG_RETURN_PARTS(To, wrapped<To>(Vector<u64>(shifted.part[p]) - Vector<u64>(shift.part[p])));
      }
    }
    VG_RETURN_LANES(To, To(x[l]));
  }
}

template <class T> VG_INLINE Pack<T> look_up(const T* table, Pack<i64> index) {
  VG_RETURN_LANES(T, table[index[l]]);
}

template <class Function, class T>
VG_OUTLINE void redo_lanes(u32 lanes, Pack<T>& result, const Pack<T>& x) {
  for (; lanes; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    result.set(lane, Function::call(x[lane]));
  }
}

template <class Function, class T> VG_INLINE Pack<T> redo_where(Mask mask, Pack<T> usual, Pack<T> x) {
  if (__builtin_expect(!any(mask), 1)) return usual;
  Pack<T> result = usual, argument = x;  // copies, so that the usual path stays in registers
  redo_lanes<Function>(bits_of(mask), result, argument);
  return result;
}

// Lanes from memory, `kStride` elements apart.
template <i64 kStride, class T> VG_INLINE Pack<T> read_lanes(const T* first) {
  using Part = typename Pack<T>::Part;
  using Stored = typename Register<typename Lane<T>::type>::unaligned;
  if constexpr (kStride == 1 && sizeof(T) == sizeof(Part) / kWidth) {
    VG_RETURN_PARTS(T, reinterpret_cast<const Stored*>(first)[p]);
  } else if constexpr (kStride == 1 && sizeof(T) == 1 && kLanes <= 8) {
    u64 bytes = 0;
    __builtin_memcpy(&bytes, first, kLanes);
    Pack<i64> spread;
    Vector<u64> shifts;
    VG_EACH_PART(p) {
      VG_UNROLL for (int l = 0; l < kWidth; ++l) shifts[l] = 8 * (p * kWidth + l);
      spread.part[p] = Vector<i64>((bytes + Vector<u64>{}) >> shifts & 0xff);
    }
    return convert<T>(spread);
  } else {
    VG_RETURN_LANES(T, first[l * kStride]);
  }
}

template <i64 kStride, class T> VG_INLINE void write_lanes(T* first, Pack<T> value) {
  using Stored = typename Register<typename Lane<T>::type>::unaligned;
  if constexpr (kStride == 1 && sizeof(T) == sizeof(Stored) / kWidth) {
    VG_EACH_PART(p) reinterpret_cast<Stored*>(first)[p] = value.part[p];
  } else if constexpr (kStride == 1 && sizeof(T) == 1 && kLanes <= 8) {
    Vector<u64> placed = {}, shifts;
    VG_EACH_PART(p) {
      VG_UNROLL for (int l = 0; l < kWidth; ++l) shifts[l] = 8 * (p * kWidth + l);
      placed |= (Vector<u64>(value.part[p]) & (kIsBool<T> ? 1 : 0xff)) << shifts;
    }
    u64 bytes = 0;
    VG_UNROLL for (int l = 0; l < kWidth; ++l) bytes |= placed[l];
    __builtin_memcpy(first, &bytes, kLanes);
  } else {
    VG_EACH_LANE(l) first[l * kStride] = value[l];
  }
}

}  // namespace vg

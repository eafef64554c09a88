// The IR's types and operations for one copy, on the CPU and on CUDA.
// No operation traps, whatever its arguments: masked-off lanes run them too.

#ifdef VG_CUDA
#define VG_INLINE __device__ __forceinline__
#define VG_OUTLINE __device__ __noinline__
#define VG_UNROLL _Pragma("unroll")
#define VG_TABLE static __device__ const
#else
#define VG_INLINE inline __attribute__((always_inline))
#define VG_OUTLINE inline __attribute__((noinline))
#define VG_UNROLL _Pragma("GCC unroll 16")
#define VG_TABLE static const
#endif

// The C library's functions. CUDA has them built in.
#define VG_UNARY_FUNCTIONS(X) \
  X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) \
  X(exp) X(expm1) X(log) X(log2) X(log10) X(log1p) X(exp2) X(cbrt) X(erf) X(erfc)
#define VG_BINARY_FUNCTIONS(X) X(pow) X(atan2) X(hypot)
#define VG_ROUNDING_FUNCTIONS(X) X(floor) X(ceil) X(trunc) X(rint) X(sqrt)

#ifdef VG_CUDA
#define VG_IEEE(name) ::name
#else
#define VG_IEEE(name) __builtin_##name
// Declared here because <cmath> would double the time to compile.
#define VG_DECLARE(name) VG_IMPORT double name(double); VG_IMPORT float name##f(float);
extern "C" { VG_UNARY_FUNCTIONS(VG_DECLARE) VG_DECLARE(sin) VG_DECLARE(cos) }
#undef VG_DECLARE
#define VG_DECLARE(name) VG_IMPORT double name(double, double); VG_IMPORT float name##f(float, float);
extern "C" { VG_BINARY_FUNCTIONS(VG_DECLARE) VG_DECLARE(fmod) }
#undef VG_DECLARE
#endif

namespace vg {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
using real = VG_REAL;

template <class T> constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);
template <class T> constexpr bool kIsSigned = T(-1) < T(0);
template <class T> constexpr bool kIsBool = T(2) == T(1);

template <class To, class From> VG_INLINE To bit_cast(From value) {
  union { From from; To to; } both = {value};
  return both.to;
}

template <class To, class From> VG_INLINE To convert(From value) {
#if defined(__GNUC__) && __GNUC__ < 14 && !defined(__clang__) && !defined(__CUDACC_RTC__)
  // GCC's vectoriser drops a rounding to float32 that is widened again, unless this hides it.
  if constexpr (kIsFloat<From> && kIsFloat<To> && sizeof(From) < sizeof(To)) {
#ifdef __x86_64__
    asm("" : "+x"(value));
#elif defined(__aarch64__)
    asm("" : "+w"(value));
#else
    asm("" : "+g"(value));
#endif
  }
#endif
  return To(value);
}

VG_INLINE bool any(bool condition) { return condition; }

template <class T> VG_INLINE T look_up(const T* table, i64 index) { return table[index]; }

VG_INLINE u64 high_product(u64 a, u64 b) {
#ifdef VG_CUDA
  return __umul64hi(a, b);
#else
  return u64((unsigned __int128)a * b >> 64);
#endif
}

namespace op {

// Integers wrap, so they are computed unsigned.
#define VG_DEFINE(name, symbol)                          \
  template <class T> VG_INLINE T name(T a, T b) {        \
    if constexpr (kIsFloat<T>) return a symbol b;        \
    else return T(u64(a) symbol u64(b));                 \
  }
VG_DEFINE(add, +) VG_DEFINE(sub, -) VG_DEFINE(mul, *)
#undef VG_DEFINE

template <class T> VG_INLINE T neg(T x) {
  if constexpr (kIsFloat<T>) return -x;
  else return T(0 - u64(x));
}

template <class T> VG_INLINE T invert(T x) {
  if constexpr (kIsBool<T>) return !x;
  else return T(~x);
}

template <class T> VG_INLINE T div(T a, T b) { return a / b; }
template <class T> VG_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T> VG_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T> VG_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> VG_INLINE bool lt(T a, T b) { return a < b; }
template <class T> VG_INLINE bool le(T a, T b) { return a <= b; }
template <class T> VG_INLINE bool eq(T a, T b) { return a == b; }
template <class T> VG_INLINE bool ne(T a, T b) { return a != b; }
template <class T> VG_INLINE T select(bool condition, T a, T b) { return condition ? a : b; }

// Towards zero. As in NumPy, dividing by zero gives zero.
template <class T> VG_INLINE T quotient(T a, T b) {
  if (kIsSigned<T> && b == T(-1)) return neg(a);
  return b == 0 ? T(0) : T(a / b);
}

template <class T> VG_INLINE T remainder(T a, T b) {
  return b == 0 || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T> VG_INLINE T shift_left(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(u64(a) << count) : T(0);
}

template <class T> VG_INLINE T shift_right(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(a >> count) : T(kIsSigned<T> && i64(a) < 0 ? -1 : 0);
}

template <class T> VG_INLINE T integer_power(T base, T exponent) {
  T result = 1;
  for (u64 bits = u64(exponent); bits; bits >>= 1, base = mul(base, base)) {
    if (bits & 1) result = mul(result, base);
  }
  return result;
}

VG_INLINE bool mul_overflows(i64 a, i64 b) {
  u64 high = high_product(a, b) - (a < 0 ? b : 0) - (b < 0 ? a : 0);
  return i64(high) != mul(a, b) >> 63;
}

VG_INLINE bool power_overflows(i64 base, i64 exponent) {
  if (base >= -1 && base <= 1) return false;
  for (i64 result = 1; exponent > 0; --exponent, result = mul(result, base)) {
    if (mul_overflows(result, base)) return true;
  }
  return false;
}

#define VG_DEFINE(name)                                \
  VG_INLINE f64 name(f64 x) { return ::name(x); }      \
  VG_INLINE f32 name(f32 x) { return ::name##f(x); }
VG_UNARY_FUNCTIONS(VG_DEFINE)
#undef VG_DEFINE

#define VG_DEFINE(name)                                        \
  VG_INLINE f64 name(f64 a, f64 b) { return ::name(a, b); }    \
  VG_INLINE f32 name(f32 a, f32 b) { return ::name##f(a, b); }
VG_BINARY_FUNCTIONS(VG_DEFINE) VG_DEFINE(fmod)
#undef VG_DEFINE

#define VG_DEFINE(name)                                      \
  VG_INLINE f64 name(f64 x) { return VG_IEEE(name)(x); }     \
  VG_INLINE f32 name(f32 x) { return VG_IEEE(name##f)(x); }
VG_ROUNDING_FUNCTIONS(VG_DEFINE)
#undef VG_DEFINE

VG_INLINE f64 abs(f64 x) { return VG_IEEE(fabs)(x); }
VG_INLINE f32 abs(f32 x) { return VG_IEEE(fabsf)(x); }
VG_INLINE f64 copysign(f64 a, f64 b) { return VG_IEEE(copysign)(a, b); }
VG_INLINE f32 copysign(f32 a, f32 b) { return VG_IEEE(copysignf)(a, b); }
VG_INLINE f64 fma(f64 a, f64 b, f64 c) { return VG_IEEE(fma)(a, b, c); }
VG_INLINE f32 fma(f32 a, f32 b, f32 c) { return VG_IEEE(fmaf)(a, b, c); }

// `turns` has a count of quarter turns in the low bits of its representation.
VG_INLINE u32 quarters(f64 turns) { return u32(bit_cast<u64>(turns)); }
VG_INLINE u32 quarters(f32 turns) { return bit_cast<u32>(turns); }
template <class T> VG_INLINE T where_odd(T turns, T a, T b) { return quarters(turns) & 1 ? a : b; }
template <class T> VG_INLINE T negated_past_half(T turns, T x) { return quarters(turns) & 2 ? -x : x; }

}  // namespace op

template <class T> struct Element { using type = T; };

// `function(x)` where the mask is set, else `usual`.
template <class Function, class T> VG_INLINE T redo_where(bool mask, T usual, T x) {
  return mask ? Function::call(x) : usual;
}

}  // namespace vg

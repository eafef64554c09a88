// Sine, cosine and squares, written once for scalars and for lanes.

namespace vg {
namespace op {

struct LibrarySin {
  static VG_OUTLINE f64 call(f64 x) { return ::sin(x); }
  static VG_OUTLINE f32 call(f32 x) { return ::sinf(x); }
};

struct LibraryCos {
  static VG_OUTLINE f64 call(f64 x) { return ::cos(x); }
  static VG_OUTLINE f32 call(f32 x) { return ::cosf(x); }
};

struct LibrarySquare {
  template <class T> static VG_OUTLINE T call(T x) { return pow(x, T(2)); }
};

template <class F, class T> VG_INLINE F horner(F, T only) { return F(only); }

// Coefficients from the constant term up.
template <class F, class T, class... Rest> VG_INLINE F horner(F x, T first, Rest... rest) {
  return fma(horner(x, rest...), x, F(first));
}

// An angle as `turns` quarter turns plus a rest within 45 degrees. The low bits of `turns` count.
template <class F> struct Reduced { F turns, sine, cosine; };

// Within about 1 ulp. The coefficients are the minimax ones that fdlibm publishes.
template <class F> VG_INLINE Reduced<F> reduce(F x, f64) {
  const F shift = 0x1.8p52, turns = fma(x, F(0x1.45f306dc9c883p-1), shift), k = sub(turns, shift);
  const F coarse = fma(k, F(-0x1.921fb54442d18p0), x);
  const F r = fma(k, F(0x1.f1976b7ed8fbcp-110), fma(k, F(-0x1.1a62633145c07p-54), coarse));
  const F z = mul(r, r);
  const F odd = horner(z, -1.66666666666666324348e-01, 8.33333333332248946124e-03,
                       -1.98412698298579493134e-04, 2.75573137070700676789e-06,
                       -2.50507602534068634195e-08, 1.58969099521155010221e-10);
  const F even = horner(z, 1.0, -0.5, 4.16666666666666019037e-02, -1.38888888888741095749e-03,
                        2.48015872894767294178e-05, -2.75573143513906633035e-07,
                        2.08757232129817482790e-09, -1.13596475577881948265e-11);
  return {turns, fma(odd, mul(z, r), r), even};
}

// NumPy does not use the C library for float32. With its constants, the results are its own.
template <class F> VG_INLINE Reduced<F> reduce(F x, f32) {
  const F shift = 0x1.8p23f, turns = fma(x, F(0x1.45f306p-1f), shift), k = sub(turns, shift);
  const F coarse = fma(k, F(-0x1.921fb0p0f), x);
  const F r = fma(k, F(-0x1.846988p-48f), fma(k, F(-0x1.5110b4p-22f), coarse));
  const F z = mul(r, r);
  const F odd = horner(z, 0.0f, -0x1.555556p-3f, 0x1.11119ap-7f, -0x1.a06bbap-13f, 0x1.7d3bbcp-19f);
  const F even = horner(z, 1.0f, -0.5f, 0x1.55553cp-5f, -0x1.6c06dcp-10f, 0x1.98e616p-16f);
  return {turns, fma(odd, r, r), even};
}

template <class F> VG_INLINE F sin(F x) {
  using T = typename Element<F>::type;
  if constexpr (VG_EXACT && sizeof(T) == 8) return redo_where<LibrarySin>(eq(F(0), F(0)), x, x);
  const Reduced<F> at = reduce(x, T());
  const F size = select(has_bit<0>(at.turns), at.cosine, at.sine);
  const F result = select(eq(x, F(0)), x, select(has_bit<1>(at.turns), neg(size), size));
  return redo_where<LibrarySin>(lt(F(T(117435.992f)), abs(x)), result, x);
}

template <class F> VG_INLINE F cos(F x) {
  using T = typename Element<F>::type;
  if constexpr (VG_EXACT && sizeof(T) == 8) return redo_where<LibraryCos>(eq(F(0), F(0)), x, x);
  const Reduced<F> at = reduce(x, T());
  const F size = select(has_bit<0>(at.turns), neg(at.sine), at.cosine);
  const F result = select(has_bit<1>(at.turns), neg(size), size);
  return redo_where<LibraryCos>(lt(F(T(71476.0625f)), abs(x)), result, x);
}

// `x ** 2` on a scalar calls the C library, which now and then rounds unlike `x * x`.
template <class F> VG_INLINE F pow_two(F x) {
  using T = typename Element<F>::type;
  const F product = mul(x, x);
  if constexpr (VG_EXACT) return redo_where<LibrarySquare>(eq(F(0), F(0)), product, x);
#ifndef VG_CUDA
  // One float32 ulp is far above a float64 step's rounding, so ask whenever a tie is close.
  if constexpr (sizeof(T) < sizeof(real)) {
    const F nudged = fma(fma(x, x, neg(product)), F(T(1.03125)), product);
    return redo_where<LibrarySquare>(ne(nudged, product), product, x);
  }
#endif
  return product;
}

}  // namespace op
}  // namespace vg

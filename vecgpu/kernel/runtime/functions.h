// Sine, cosine, squares and softplus, written once for scalars and for lanes.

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

// Below -38, `log1p` would return its argument.
struct LibrarySoftplus {
  template <class T> static VG_OUTLINE T call(T x) { return x < T(-38) ? exp(x) : log1p(exp(x)); }
};

template <class F, class T> VG_INLINE F horner(F, T only) { return F(only); }

// Coefficients from the constant term up.
template <class F, class T, class... Rest> VG_INLINE F horner(F x, T first, Rest... rest) {
  return fma(horner(x, rest...), x, F(first));
}

template <class F> struct SineAndCosine { F sine, cosine; };

// For angles within 45 degrees. The float64 coefficients are the minimax ones that fdlibm
// publishes, good to about 1 ulp. The float32 ones are NumPy's, and give its own results.
// Adding zero to the odd terms keeps the sign of sin(-0).
template <class F> VG_INLINE SineAndCosine<F> near_zero(F r) {
  const F z = mul(r, r);
  if constexpr (sizeof(typename Element<F>::type) == 4) {
    const F odd = horner(z, 0.0f, -0x1.555556p-3f, 0x1.11119ap-7f, -0x1.a06bbap-13f, 0x1.7d3bbcp-19f);
    const F even = horner(z, 1.0f, -0.5f, 0x1.55553cp-5f, -0x1.6c06dcp-10f, 0x1.98e616p-16f);
    return {fma(odd, r, r), even};
  } else {
    // The high terms are summed apart from the low ones, which halves the latency.
    const F z2 = mul(z, z);
    const F odd = horner(z2, horner(z, -1.66666666666666324348e-01, 8.33333333332248946124e-03),
                         horner(z, -1.98412698298579493134e-04, 2.75573137070700676789e-06),
                         horner(z, -2.50507602534068634195e-08, 1.58969099521155010221e-10));
    const F even = horner(z2, horner(z, -0.5, 4.16666666666666019037e-02),
                          horner(z, -1.38888888888741095749e-03, 2.48015872894767294178e-05),
                          horner(z, -2.75573143513906633035e-07, 2.08757232129817482790e-09),
                          -1.13596475577881948265e-11);
    return {fma(fma(odd, z, F(0)), r, r), fma(even, z, F(1))};
  }
}

template <class F> VG_INLINE bool is_near_zero(F x) {
  return !any(lt(F(typename Element<F>::type(0.75)), abs(x)));
}

// An angle as a count of quarter turns, which is in the low bits of `turns`, and a rest.
template <class F> struct Reduced { F turns, rest; };

// A quarter turn is `first + second + third`. All are positive, which keeps the sign of a zero.
template <class F, class T>
VG_INLINE Reduced<F> reduce(F x, T shift, T per_radian, T first, T second, T third) {
  const F turns = fma(x, F(per_radian), F(shift)), k = sub(turns, F(shift));
  return {turns, fma(k, F(-third), fma(k, F(-second), fma(k, F(-first), x)))};
}

template <class F> VG_INLINE Reduced<F> reduce(F x) {
  if constexpr (sizeof(typename Element<F>::type) == 4) {
    return reduce(x, 0x1.8p23f, 0x1.45f306p-1f, 0x1.921fb0p0f, 0x1.5110b4p-22f, 0x1.846988p-48f);
  } else {
    return reduce(x, 0x1.8p52, 0x1.45f306dc9c883p-1, 0x1.921fb54442d18p0, 0x1.1a62633145c06p-54,
                  0x1.c1cd129024e09p-107);
  }
}

// The two share most of their work. Large angles go to the C library, from where NumPy's float32
// ones do.
template <bool kSine, bool kCosine, class F> VG_INLINE SineAndCosine<F> of_angle(F x) {
  using T = typename Element<F>::type;
  constexpr bool kIsLibrarys = VG_EXACT && sizeof(T) == 8;
  SineAndCosine<F> result = {x, x};
  if constexpr (!kIsLibrarys) {
    if (is_near_zero(x)) return near_zero(x);
    const Reduced<F> angle = reduce(x);
    const SineAndCosine<F> of = near_zero(angle.rest);
    result = {negated_past_half(angle.turns, where_odd(angle.turns, of.cosine, of.sine)),
              negated_past_half(add(angle.turns, F(1)), where_odd(angle.turns, of.sine, of.cosine))};
  }
  const auto all = eq(F(0), F(0));
  const auto far_for_sine = kIsLibrarys ? all : lt(F(T(117435.992f)), abs(x));
  const auto far_for_cosine = kIsLibrarys ? all : lt(F(T(71476.0625f)), abs(x));
  if (__builtin_expect(any(far_for_cosine), kIsLibrarys)) {
    if (kSine) result.sine = redo_where<LibrarySin>(far_for_sine, result.sine, x);
    if (kCosine) result.cosine = redo_where<LibraryCos>(far_for_cosine, result.cosine, x);
  }
  return result;
}

template <class F> VG_INLINE F sin(F x) { return of_angle<true, false>(x).sine; }
template <class F> VG_INLINE F cos(F x) { return of_angle<false, true>(x).cosine; }

template <class F> VG_INLINE void sin_and_cos(F x, F& sine, F& cosine) {
  const SineAndCosine<F> both = of_angle<true, true>(x);
  sine = both.sine;
  cosine = both.cosine;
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

// Soft contacts ask for this far from zero, where `exp` is slow to underflow.
template <class F> VG_INLINE F log1p_exp(F x) {
  using T = typename Element<F>::type;
  return redo_where<LibrarySoftplus>(invert(lt(x, F(T(-746)))), F(T(0)), x);
}

}  // namespace op
}  // namespace vg

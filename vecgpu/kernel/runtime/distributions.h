// NumPy's distributions, draw for draw: a Generator's, or with VG_LEGACY a RandomState's. They
// compute in float64 at every precision, and their callers have checked the parameters.

namespace vg {
namespace VG_FAMILY {

// `a * b + c`, where that is one expression in NumPy, and so may have been fused.
template <class T> VG_INLINE T mul_add(T a, T b, T c) { return VG_FUSED ? op::fma(a, b, c) : a * b + c; }

#if VG_LEGACY
using Generator = Twister;

// Marsaglia's polar method, which gives a pair.
VG_OUTLINE f64 standard_normal(Generator g) {
  if (*g.spare()) return g.take_spare();
  for (;;) {
    const f64 x = 2 * g.unit_double() - 1, y = 2 * g.unit_double() - 1, square = mul_add(x, x, y * y);
    if (square >= 1 || square == 0) continue;
    const f64 stretch = op::sqrt(-2 * op::log(square) / square);
    g.set_spare(true, stretch * x);
    return stretch * y;
  }
}

VG_INLINE f64 standard_exponential(Generator g) { return -op::log(1 - g.unit_double()); }
VG_INLINE f64 rayleigh(Generator g, f64 scale) { return scale * op::sqrt(-2 * op::log1p(-g.unit_double())); }
VG_INLINE f64 pareto(Generator g, f64 a) { return op::exp(standard_exponential(g) / a) - 1; }
#else
template <class T> VG_INLINE T unit(Generator g) {
  if constexpr (sizeof(T) == 4) return g.unit_float();
  else return g.unit_double();
}

template <class T> VG_INLINE u64 word(Generator g) { return sizeof(T) == 4 ? g.next32() : g.next64(); }

// Marsaglia and Tsang's ziggurat covers a density with 256 layers of equal area. A point at
// `steps` widths along a layer is under the curve for certain if `steps < inner`.
template <class T> struct Layer {
  u64 inner;
  T width, height;
};

VG_TABLE Layer<f64> kNormal[] = {VG_NORMAL_LAYERS_F64};
VG_TABLE Layer<f32> kNarrowNormal[] = {VG_NORMAL_LAYERS_F32};
VG_TABLE Layer<f64> kExponential[] = {VG_EXPONENTIAL_LAYERS_F64};
VG_TABLE Layer<f32> kNarrowExponential[] = {VG_EXPONENTIAL_LAYERS_F32};

// A random height between a layer's bottom and its top.
template <class T> VG_INLINE T height_in(Generator g, const Layer<T>* layer) {
  return mul_add(layer[-1].height - layer->height, unit<T>(g), layer->height);
}

template <class T> VG_INLINE T normal_tail(Generator g) {
  constexpr T kStart = T(3.6541528853610088), kInverse = T(0.27366123732975827);
  for (;;) {
    const T x = -kInverse * op::log1p(-unit<T>(g));
    const T y = -op::log1p(-unit<T>(g));
    if (y + y > x * x) return kStart + x;
  }
}

template <class T> VG_INLINE T normal_from(Generator g, const Layer<T>* layers) {
  for (;;) {
    const u64 bits = word<T>(g), steps = bits >> 9 & ((u64(1) << 52) - 1);
    const Layer<T>* layer = layers + (bits & 255);
    const T x = T(i64(steps)) * layer->width * T(1 - i32(bits >> 7 & 2));
    if (steps < layer->inner) return x;
    if (layer == layers) return steps >> 8 & 1 ? -normal_tail<T>(g) : normal_tail<T>(g);
    if (height_in(g, layer) < op::exp(-0.5 * x * x)) return x;
  }
}

template <class T> VG_INLINE T exponential_from(Generator g, const Layer<T>* layers) {
  for (;;) {
    const u64 bits = word<T>(g) >> (sizeof(T) == 4 ? 1 : 3), steps = bits >> 8;
    const Layer<T>* layer = layers + (bits & 255);
    const T x = T(i64(steps)) * layer->width;
    if (steps < layer->inner) return x;
    if (layer == layers) return T(7.69711747013105) - op::log1p(-unit<T>(g));
    if (height_in(g, layer) < op::exp(-x)) return x;
  }
}

VG_OUTLINE f64 standard_normal(Generator g) { return normal_from(g, kNormal); }
VG_OUTLINE f32 narrow_standard_normal(Generator g) { return normal_from(g, kNarrowNormal); }
VG_OUTLINE f64 standard_exponential(Generator g) { return exponential_from(g, kExponential); }
VG_OUTLINE f32 narrow_standard_exponential(Generator g) { return exponential_from(g, kNarrowExponential); }
VG_INLINE f64 rayleigh(Generator g, f64 scale) { return scale * op::sqrt(2 * standard_exponential(g)); }
VG_INLINE f64 pareto(Generator g, f64 a) { return op::expm1(standard_exponential(g) / a); }
#endif

VG_INLINE f64 normal(Generator g, f64 loc, f64 scale) { return mul_add(scale, standard_normal(g), loc); }
VG_INLINE f64 lognormal(Generator g, f64 mean, f64 sigma) { return op::exp(normal(g, mean, sigma)); }
VG_INLINE f64 exponential(Generator g, f64 scale) { return scale * standard_exponential(g); }
VG_INLINE f64 weibull(Generator g, f64 a) { return a == 0 ? 0 : op::pow(standard_exponential(g), 1 / a); }

VG_INLINE f64 standard_cauchy(Generator g) {
  const f64 first = standard_normal(g);
  return first / standard_normal(g);
}

VG_INLINE f64 above_zero(Generator g) {
  for (;;) {
    if (const f64 u = g.unit_double(); u > 0) return u;
  }
}

VG_INLINE f64 laplace(Generator g, f64 loc, f64 scale) {
  const f64 u = above_zero(g);
  return u < 0.5 ? mul_add(scale, op::log(u + u), loc) : mul_add(-scale, op::log(2 - u - u), loc);
}

VG_INLINE f64 logistic(Generator g, f64 loc, f64 scale) {
  const f64 u = above_zero(g);
  return mul_add(scale, op::log(u / (1 - u)), loc);
}

VG_INLINE f64 gumbel(Generator g, f64 loc, f64 scale) {
  return mul_add(-scale, op::log(-op::log(1 - above_zero(g))), loc);
}

VG_INLINE f64 triangular(Generator g, f64 left, f64 mode, f64 right) {
  const f64 base = right - left, u = g.unit_double();
  if (u <= (mode - left) / base) return left + op::sqrt(u * ((mode - left) * base));
  return right - op::sqrt((1 - u) * ((right - mode) * base));
}

VG_OUTLINE f64 standard_gamma(Generator g, f64 shape) {
  if (shape == 0) return 0;
  if (shape == 1) return standard_exponential(g);
  while (shape < 1) {
    const f64 u = g.unit_double(), allowance = standard_exponential(g);
    const bool is_low = u <= 1 - shape;
    const f64 excess = is_low ? 0 : -op::log((1 - u) / shape);
    const f64 x = op::pow(is_low ? u : mul_add(shape, excess, 1 - shape), 1 / shape);
    if (x <= allowance + excess) return x;
  }
  // Marsaglia and Tsang's cubed normal.
  const f64 d = shape - 1.0 / 3, c = 1 / op::sqrt(9 * d);
  for (;;) {
    const f64 x = standard_normal(g), root = mul_add(c, x, 1.0), cube = root * root * root;
    if (root <= 0) continue;
    const f64 u = g.unit_double();
    if (u < mul_add(-0.0331 * (x * x), x * x, 1.0)) return d * cube;
    if (op::log(u) < mul_add(0.5 * x, x, d * (1 - cube + op::log(cube)))) return d * cube;
  }
}

VG_INLINE f64 gamma(Generator g, f64 shape, f64 scale) { return scale * standard_gamma(g, shape); }
VG_INLINE f64 chisquare(Generator g, f64 df) { return gamma(g, df / 2, 2); }

VG_INLINE f64 standard_t(Generator g, f64 df) {
  const f64 x = standard_normal(g);
  return op::sqrt(df / 2) * x / op::sqrt(standard_gamma(g, df / 2));
}

VG_OUTLINE f64 beta(Generator g, f64 a, f64 b) {
  if (!(a <= 1 && b <= 1)) {
    const f64 x = standard_gamma(g, a);
    return x / (x + standard_gamma(g, b));
  }
  if (!VG_LEGACY && a < 3e-103 && b < 3e-103) return (a + b) * g.unit_double() < a;
  // Johnk's method, in logarithms where a power underflows.
  for (;;) {
    const f64 u = g.unit_double(), v = g.unit_double();
    const f64 x = op::pow(u, 1 / a), y = op::pow(v, 1 / b);
    if (x + y > 1 || u + v == 0) continue;
    if (VG_LEGACY ? x + y > 0 : x > 0 && y > 0) return x / (x + y);
    const f64 lead = op::log(u) / a - op::log(v) / b;
    if (VG_LEGACY) return op::exp((lead > 0 ? 0 : lead) - op::log(1 + op::exp(-op::abs(lead))));
    return op::exp((lead > 0 ? 0 : lead) - op::log1p(op::exp(-op::abs(lead))));
  }
}

VG_OUTLINE i64 geometric(Generator g, f64 p) {
  if (VG_LEGACY && p < 1.0 / 3) return i64(op::ceil(op::log1p(-g.unit_double()) / op::log(1 - p)));
  if (p < 1.0 / 3) {
    const f64 trials = op::ceil(-standard_exponential(g) / op::log1p(-p));
    return trials < 0x1p63 ? i64(trials) : i64(~u64(0) >> 1);
  }
  const f64 u = g.unit_double();
  i64 trials = 1;
  for (f64 mass = p, total = p; u > total && mass > 0; total += mass *= 1 - p) ++trials;
  return trials;
}

// Stirling's series, from 7 up.
VG_INLINE f64 log_factorial(i64 k) {
  if (k < 2) return 0;
  f64 x = k < 6 ? 7 : f64(k) + 1, series = -1.39243221690590;
  const f64 terms[] = {1.796443723688307e-01,  -2.955065359477124e-02, 6.410256410256410e-03,
                       -1.917526917526918e-03, 8.417508417508418e-04,  -5.952380952380952e-04,
                       7.936507936507937e-04,  -2.777777777777778e-03, 8.333333333333333e-02};
  for (const f64 term : terms) series = series * ((1 / x) * (1 / x)) + term;
  f64 result = mul_add(x - 0.5, op::log(x), series / x + 0.5 * 1.8378770664093453) - x;
  for (i64 factor = 6; factor > k; --factor) result -= op::log(f64(factor));
  return result;
}

// The logarithm of a count's probability. Its terms cancel for a vast mean, so from NumPy 2.6 on
// a Generator expands them around the mean (Loader, 2002).
VG_INLINE f64 log_poisson(f64 k, f64 mean) {
  const f64 gap = k - mean, ratio = gap / (k + mean);
  if (VG_LEGACY || VG_NUMPY < 206 || k < 500 || op::abs(ratio) >= 0.1) {
    return mul_add(k, op::log(mean), -mean) - log_factorial(i64(k));
  }
  f64 deviance = gap * ratio, term = 2 * k * ratio;
  for (int odd = 3; odd < 20; odd += 2) deviance += (term *= ratio * ratio) / odd;
  return (1 / (360 * k * k) - 1.0 / 12) / k - deviance - 0.5 * (1.8378770664093453 + op::log(k));
}

VG_OUTLINE i64 poisson(Generator g, f64 mean) {
  if (mean == 0) return 0;
  if (mean < 10) {
    const f64 limit = op::exp(-mean);
    i64 count = 0;
    for (f64 product = g.unit_double(); product > limit; product *= g.unit_double()) ++count;
    return count;
  }
  // Hoermann's transformed rejection (1993).
  const f64 b = mul_add(2.53, op::sqrt(mean), 0.931), a = mul_add(0.02483, b, -0.059);
  for (;;) {
    const f64 u = g.unit_double() - 0.5, v = g.unit_double(), margin = 0.5 - op::abs(u);
    const f64 guess = op::floor(mul_add(2 * a / margin + b, u, mean) + 0.43);
    if (guess < 0 || guess >= 0x1p63 || (margin < 0.013 && v > margin)) continue;
    if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return i64(guess);
    const f64 height =
        op::log(v) + op::log(1.1239 + 1.1328 / (b - 3.4)) - op::log(a / (margin * margin) + b);
    if (height <= log_poisson(guess, mean)) return i64(guess);
  }
}

VG_INLINE i64 negative_binomial(Generator g, f64 n, f64 p) {
  const f64 mean = gamma(g, n, (1 - p) / p);
  return mean < 0x1p63 ? poisson(g, mean) : 0;
}

// The binomial has changed with NumPy's version, `kNumpy`.
template <int kNumpy> VG_INLINE i64 binomial_by_search(Generator g, i64 n, f64 p) {
  const f64 q = 1 - p, mean = n * p, far = mul_add(10.0, op::sqrt(mul_add(mean, q, 1.0)), mean);
  const f64 none = op::exp(n * (kNumpy >= 204 ? op::log1p(-p) : op::log(q)));
  const i64 last = n < far ? n : i64(far);
  for (;;) {
    f64 u = g.unit_double(), mass = none;
    for (i64 k = 0; k <= last; ++k) {
      if (!(u > mass)) return k;
      u -= mass;
      mass = (n - k) * p * mass / ((k + 1) * q);
    }
  }
}

// What Stirling's formula leaves out. NumPy 2.5 corrected the first coefficient.
template <int kNumpy> VG_INLINE f64 stirling_rest(f64 x) {
  const f64 x2 = x * x, first = kNumpy >= 205 ? 13860 : 13680;
  return (first - (462 - (132 - (99 - 140 / x2) / x2) / x2) / x2) / x / 166320;
}

// Whether `height` is at most the probability of `k`, relative to the mode's.
template <int kNumpy> VG_INLINE bool is_under_binomial(f64 height, i64 k, i64 mode, i64 n, f64 p) {
  const f64 q = 1 - p, variance = n * p * q;
  const i64 gap = k < mode ? mode - k : k - mode;
  if (gap <= 20 || gap >= variance / 2 - 1) {
    const f64 odds = p / q, scaled = odds * (n + 1);
    f64 ratio = 1;
    for (i64 i = mode + 1; i <= k; ++i) ratio *= scaled / i - odds;
    for (i64 i = k + 1; i <= mode; ++i) ratio /= scaled / i - odds;
    return !(height > ratio);
  }
  // A RandomState squares in a `long`, which on Windows overflows sooner.
  const i64 square = VG_LEGACY ? long(op::mul(-gap, gap)) : op::mul(-gap, gap);
  const f64 level = op::log(height), estimate = square / (2 * variance);
  const f64 error = gap / variance * (mul_add(f64(gap), gap / 3.0 + 0.625, 1.0 / 6) / variance + 0.5);
  if (level < estimate - error) return true;
  if (level > estimate + error) return false;
  const f64 x = f64(k) + 1, f = f64(mode) + 1, z = f64(n) + 1 - mode, w = f64(n) - k + 1;
  const f64 sign = kNumpy >= 205 ? -1 : 1;
  const f64 factorials = mul_add(mode + 0.5, op::log(f / x), (n - mode + 0.5) * op::log(z / w));
  return !(level > mul_add(f64(k - mode), op::log(w * p / (x * q)), factorials) + stirling_rest<kNumpy>(f) +
                       stirling_rest<kNumpy>(z) + sign * stirling_rest<kNumpy>(x) +
                       sign * stirling_rest<kNumpy>(w));
}

// Kachitvichyanukul and Schmeiser's BTPE (1988). The envelope is a triangle, a parallelogram on
// each side of it, and two exponential tails; `ends` are their running areas.
template <int kNumpy> VG_INLINE i64 binomial_by_rejection(Generator g, i64 n, f64 p) {
  const f64 q = 1 - p, peak = mul_add(f64(n), p, p);
  const i64 mode = i64(peak);
  const f64 radius = op::floor(mul_add(2.195, op::sqrt(n * p * q), -4.6 * q)) + 0.5, middle = mode + 0.5;
  const f64 left = middle - radius, right = middle + radius, rise = 0.134 + 20.5 / (15.3 + mode);
  const f64 left_slope = (peak - left) / mul_add(-left, p, peak), right_slope = (right - peak) / (right * q);
  const f64 left_rate = left_slope * (1 + left_slope / 2);
  const f64 right_rate = right_slope * (1 + right_slope / 2);
  f64 ends[4] = {radius, radius * (1 + 2 * rise)};
  ends[2] = ends[1] + rise / left_rate;
  ends[3] = ends[2] + rise / right_rate;
  for (;;) {
    const f64 u = g.unit_double() * ends[3], v = g.unit_double();
    if (u <= ends[0]) return i64(op::floor(mul_add(-radius, v, middle) + u));
    f64 x, height;
    if (u <= ends[1]) {
      x = left + (u - radius) / rise;
      height = mul_add(v, rise, 1.0) - op::abs(mode - x + 0.5) / radius;
      if (height > 1) continue;
    } else {
      const bool is_left = u <= ends[2];
      x = is_left ? left + op::log(v) / left_rate : right - op::log(v) / right_rate;
      height = is_left ? v * (u - ends[1]) * left_rate : v * (u - ends[2]) * right_rate;
      if (x < 0 || op::floor(x) > n) continue;
    }
    if (const i64 k = i64(op::floor(x)); is_under_binomial<kNumpy>(height, k, mode, n, p)) return k;
  }
}

template <int kNumpy> VG_INLINE i64 binomial_of(Generator g, i64 n, f64 p) {
  const f64 rarer = p <= 0.5 ? p : 1 - p;
  const i64 count = rarer * n <= 30 ? binomial_by_search<kNumpy>(g, n, rarer)
                                    : binomial_by_rejection<kNumpy>(g, n, rarer);
  return p <= 0.5 ? count : n - count;
}

VG_OUTLINE i64 binomial(Generator g, i64 n, f64 p) {
  return n == 0 || p == 0 ? 0 : binomial_of<VG_NUMPY>(g, n, p);
}

// A RandomState's own is frozen, and draws even for a certain result.
VG_OUTLINE i64 frozen_binomial(Generator g, i64 n, f64 p) { return binomial_of<116>(g, n, p); }

}  // namespace VG_FAMILY
}  // namespace vg

// A network of tanh layers, forwards and backwards, over a tile of rows that stays in the cache.

#define VG_INLINE inline __attribute__((always_inline))
#define VG_UNROLL _Pragma("GCC unroll 16")

namespace vg {

using i64 = long long;

#ifndef VG_LANES
#if defined(__AVX512F__)
#define VG_LANES 16
#elif defined(__AVX__)
#define VG_LANES 8
#else
#define VG_LANES 4
#endif
#endif
constexpr int kLanes = VG_LANES;
typedef float Vector __attribute__((vector_size(4 * kLanes), may_alias));

// Six rows by two vectors of sums, their two operands and a broadcast fill sixteen registers.
constexpr int kBlockRows = 6, kTile = 8 * kBlockRows;

constexpr int rounded_up(int count, int multiple) { return (count + multiple - 1) / multiple * multiple; }
constexpr int padded(int width) { return rounded_up(width, kLanes); }

VG_INLINE Vector& vector_at(float* address) { return *reinterpret_cast<Vector*>(address); }
VG_INLINE Vector vector_at(const float* address) { return *reinterpret_cast<const Vector*>(address); }
VG_INLINE Vector broadcast(float value) { return value - Vector{}; }

VG_INLINE Vector clamped(Vector x, float limit) {
#if defined(__AVX__) && VG_LANES == 8  // GCC does not find these two by itself
  return __builtin_ia32_maxps256(broadcast(-limit), __builtin_ia32_minps256(broadcast(limit), x));
#else
  typedef int Bits __attribute__((vector_size(4 * kLanes)));
  const Bits is_high = x > limit, is_low = x < -limit;
  const Bits bound = (is_high & Bits(broadcast(limit))) | (is_low & Bits(broadcast(-limit)));
  return Vector(bound | (Bits(x) & ~(is_high | is_low)));
#endif
}

// A ratio of polynomials, fitted for the least largest error. It is within 5e-7 of tanh.
VG_INLINE Vector tanh(Vector wide) {
  const Vector x = clamped(wide, 7.8f), s = x * x;
  return x * (1 + s * (0.12942354f + s * (0.0029690652f + s * 1.162705e-5f))) /
         (1 + s * (0.462756f + s * (0.023889026f + s * (0.00024123925f + s * 2.52353e-7f))));
}

template <int kRows, int kVectors, int kRowStep, int kDepthStep, int kWidth, class Start, class Finish>
VG_INLINE void block(const float* a, const float* b, int depth, int row, int column, Start start, Finish finish) {
  Vector sums[kRows][kVectors];
  VG_UNROLL for (int r = 0; r < kRows; ++r) {
    VG_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = start(row + r, column + v * kLanes);
  }
  a += row * kRowStep, b += column;
  _Pragma("GCC unroll 4") for (int k = 0; k < depth; ++k, a += kDepthStep, b += kWidth) {
    VG_UNROLL for (int r = 0; r < kRows; ++r) {
      VG_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += a[r * kRowStep] * vector_at(b + v * kLanes);
    }
  }
  VG_UNROLL for (int r = 0; r < kRows; ++r) {
    VG_UNROLL for (int v = 0; v < kVectors; ++v) finish(row + r, column + v * kLanes, sums[r][v]);
  }
}

// Calls `finish(row, column, start(row, column) + (a @ b)[row, column])` for each vector of columns.
// `a` may be transposed. `rows` is a multiple of kBlockRows, plus kOddRows.
template <int kOddRows, int kRowStep, int kDepthStep, int kWidth, class Start, class Finish>
VG_INLINE void product(const float* a, const float* b, int rows, int depth, Start start, Finish finish) {
  constexpr int kVectors = kWidth % (2 * kLanes) ? 1 : 2;
  for (int column = 0; column < kWidth; column += kVectors * kLanes) {
    for (int row = 0; row < rows - kOddRows; row += kBlockRows) {
      block<kBlockRows, kVectors, kRowStep, kDepthStep, kWidth>(a, b, depth, row, column, start, finish);
    }
    if constexpr (kOddRows != 0) {
      block<kOddRows, kVectors, kRowStep, kDepthStep, kWidth>(a, b, depth, rows - kOddRows, column, start, finish);
    }
  }
}

// The layers from `kIn` inputs on. A layer's parameters are a padded row for each input, and then
// its biases. Padding is zero and stays so. In a tile, each layer's outputs follow its inputs.
template <int kIn, int kOut, int... kRest> struct Layers {
  static constexpr int kInRow = padded(kIn), kOutRow = padded(kOut);
  static constexpr int kOwnSize = (kIn + 1) * kOutRow, kOwnTransposed = kOut * kInRow;
  static constexpr bool kIsLast = sizeof...(kRest) == 0;

  // Returns the last layer's outputs.
  static float* forward(const float* weights, float* x, int rows) {
    float* y = x + kTile * kInRow;
    product<0, kInRow, 1, kOutRow>(
        x, weights, rows, kIn, [=](int, int column) { return vector_at(weights + kIn * kOutRow + column); },
        [=](int row, int column, Vector sum) { vector_at(y + row * kOutRow + column) = sum; });
    if constexpr (kIsLast) {
      return y;
    } else {
      for (float* it = y; it < y + rows * kOutRow; it += kLanes) vector_at(it) = tanh(vector_at(it));
      return Layers<kOut, kRest...>::forward(weights + kOwnSize, y, rows);
    }
  }

  // The loss's gradient has taken the place of the last outputs, and moves down the tile likewise.
  template <bool kIsFirst = true>
  static void backward(const float* transposed, float* gradient, float* x, int rows) {
    float* dy = x + kTile * kInRow;
    if constexpr (!kIsLast) {
      Layers<kOut, kRest...>::template backward<false>(transposed + kOwnTransposed, gradient + kOwnSize, dy, rows);
    }
    product<kIn % kBlockRows, 1, kInRow, kOutRow>(
        x, dy, kIn, rows, [=](int row, int column) { return vector_at(gradient + row * kOutRow + column); },
        [=](int row, int column, Vector sum) { vector_at(gradient + row * kOutRow + column) = sum; });
    Vector sums[kOutRow / kLanes] = {};
    for (int row = 0; row < rows; ++row) {
      VG_UNROLL for (int v = 0; v < kOutRow / kLanes; ++v) sums[v] += vector_at(dy + row * kOutRow + v * kLanes);
    }
    for (int v = 0; v < kOutRow / kLanes; ++v) vector_at(gradient + kIn * kOutRow + v * kLanes) += sums[v];
    if constexpr (!kIsFirst) {
      product<0, kOutRow, 1, kInRow>(
          dy, transposed, rows, kOut, [](int, int) { return Vector{}; },
          [=](int row, int column, Vector sum) {
            Vector& y = vector_at(x + row * kInRow + column);
            y = sum * (1 - y * y);
          });
    }
  }

  // For `backward`, which needs nothing of the first layer.
  template <bool kIsFirst = true> static void transpose(const float* weights, float* transposed) {
    for (int out = 0; out < kOut * !kIsFirst; ++out) {
      for (int in = 0; in < kIn; ++in) transposed[out * kInRow + in] = weights[in * kOutRow + out];
    }
    if constexpr (!kIsLast) {
      Layers<kOut, kRest...>::template transpose<false>(weights + kOwnSize, transposed + kOwnTransposed);
    }
  }

  static constexpr int size() {
    if constexpr (kIsLast) return kOwnSize;
    else return kOwnSize + Layers<kOut, kRest...>::size();
  }
};

}  // namespace vg

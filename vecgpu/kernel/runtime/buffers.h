// The launch's arguments, and where each copy's elements are in them.

namespace vg {

struct Buffers {
#define VG_MEMBER(Type, name) Type name;
  VG_ARGUMENTS(VG_MEMBER)
#undef VG_MEMBER
};

template <class T, i64 kStride> struct Place {
  T* address;

  VG_INLINE T load() const { return *address; }
  template <class U> VG_INLINE void store(U value) const { *address = T(value); }
#ifndef VG_CUDA
  VG_INLINE Pack<T> load_lanes() const { return read_lanes<kStride>(address); }
  template <class U> VG_INLINE void store(Pack<U> value) const {
    write_lanes<kStride>(address, convert<T>(value));
  }
  template <class U> VG_INLINE void store(Pack<U> value, Mask mask) const {
    store(op::select(mask, convert<T>(value), load_lanes()));
  }
#endif
};

// State is a structure of arrays, `pitch` apart. But a CPU steps a copy with a large array
// alone, and wants that array in one piece.
template <i64 kSize, class T> VG_INLINE auto state(const Buffers& b, T* column, i64 i, i64 k) {
  if constexpr (kSize > VG_LARGEST_SPLIT_COLUMN) return Place<T, kSize>{column + i * kSize + k};
  else return Place<T, 1>{column + k * b.pitch + i};
}

// What users see is in C order.
template <i64 kSize, class T> VG_INLINE auto output(const Buffers&, T* column, i64 i, i64 k) {
  return Place<T, kSize>{column + i * kSize + k};
}

#ifdef VG_CUDA
// Actions on the device cannot be checked before a cast that may lose something. They come as
// float64 instead, and the kernel checks and casts.
template <class T> struct Action {
  const T* column;
  i64 index;
  bool is_wide;

  VG_INLINE f64 wide() const { return reinterpret_cast<const f64*>(column)[index]; }
  VG_INLINE T load() const { return is_wide ? T(wide()) : column[index]; }
  VG_INLINE bool within(T low, T high) const {
    if (!is_wide) return low <= load() && load() <= high;
    const f64 x = wide();
    if constexpr (kIsFloat<T>) return x == x;
    else return x == op::trunc(x) && f64(low) <= x && x < f64(high) + 1;
  }
};

template <i64 kSize, class T> VG_INLINE auto action(const Buffers& b, T* column, i64 i, i64 k) {
  return Action<T>{column, i * kSize + k, b.wide_actions != 0};
}
#else
template <class T, i64 kSize> struct Action : Place<T, kSize> {
  VG_INLINE bool within(T low, T high) const { return (low <= this->load()) & (this->load() <= high); }
};

template <i64 kSize, class T> VG_INLINE auto action(const Buffers&, T* column, i64 i, i64 k) {
  return Action<T, kSize>{{column + i * kSize + k}};
}
#endif

template <class Bool, class Real> struct OutcomeOf {
  Real reward;
  Bool terminated, truncated, flagged;
};
using Outcome = OutcomeOf<bool, real>;
#ifndef VG_CUDA
using LaneOutcome = OutcomeOf<Mask, Pack<real>>;
#endif

}  // namespace vg

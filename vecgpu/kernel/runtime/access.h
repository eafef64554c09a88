// Packs from and to memory.

namespace vg {

#ifdef VG_X86_BUILTINS
// A byte for each lane, widened with zeros, in a mask's order.
VG_INLINE Vector<i32> read_bytes(const void* first) {
  u64 bytes;
  __builtin_memcpy(&bytes, first, kLanes);
  Vector<i32> wanted;
  VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) wanted[mask_position(lane)] = ~0xff | lane;
  return Vector<i32>(__builtin_ia32_pshufb256(Vector<char>(bytes + Vector<u64>{}), Vector<char>(wanted)));
}

VG_INLINE void write_bytes(void* first, Vector<i32> lanes) {
  const Vector<u64> wanted = kMasksArePaired ? Vector<u64>{0xffff0c08ffff0400, 0, 0x0c08ffff0400ffff}
                                             : Vector<u64>{0xffffffff0c080400, 0, 0x0c080400ffffffff};
  const Vector<i64> placed = Vector<i64>(__builtin_ia32_pshufb256(Vector<char>(lanes), Vector<char>(wanted)));
  const u64 bytes = (__builtin_ia32_extract128i256(placed, 0) | __builtin_ia32_extract128i256(placed, 1))[0];
  __builtin_memcpy(first, &bytes, kLanes);
}

// Eight bools for each set of a mask's sign bits. Looking them up spares the vector units.
struct BoolTable {
  u64 rows[256] = {};

  constexpr BoolTable() {
    for (int signs = 0; signs < 256; ++signs) {
      for (int lane = 0; lane < 8; ++lane) rows[signs] |= u64(signs >> mask_position(lane) & 1) << 8 * lane;
    }
  }
};

VG_INLINE void write_bools(bool* first, Mask mask) {
  static constexpr BoolTable kTable;
  __builtin_memcpy(first, kTable.rows + __builtin_ia32_movmskps256(Vector<f32>(mask.part[0])), kLanes);
}
#else
#ifdef VG_NEON
VG_INLINE Vector<i32> read_bytes(const void* first) {
  f32 bytes;
  __builtin_memcpy(&bytes, first, kLanes);
  return VG_NEON("uxtl %0.8h, %1.8b\n uxtl %0.4s, %0.4h", "w"(bytes));
}

VG_INLINE void write_bytes(void* first, Vector<i32> lanes) {
  const i32 bytes = VG_NEON("xtn %0.4h, %1.4s\n xtn %0.8b, %0.8h", "w"(lanes))[0];
  __builtin_memcpy(first, &bytes, kLanes);
}
#else
typedef u8 Bytes __attribute__((vector_size(kLanes), aligned(1), may_alias));

VG_INLINE Vector<i32> read_bytes(const void* first) {
  return natural(__builtin_convertvector(*static_cast<const Bytes*>(first), Vector<i32>));
}

VG_INLINE void write_bytes(void* first, Vector<i32> lanes) {
  *static_cast<Bytes*>(first) = __builtin_convertvector(natural(lanes), Bytes);
}
#endif

VG_INLINE void write_bools(bool* first, Mask mask) { write_bytes(first, mask.part[0] & 1); }
#endif

// Lanes from memory, `kStride` elements apart.
template <i64 kStride, class T> VG_INLINE Pack<T> read_lanes(const T* first) {
  using Stored = typename Lane<T>::type;
  if constexpr (kStride == 1 && sizeof(T) == sizeof(Stored)) {
    VG_RETURN_PARTS(T, reinterpret_cast<const typename Register<Stored>::unaligned*>(first)[p])
  } else if constexpr (kStride == 1 && kIsByte<T>) {
    const Vector<i32> bytes = read_bytes(first);
    if constexpr (kIsBool<T>) VG_RETURN_PARTS(T, bytes > 0)
    else VG_RETURN_PARTS(T, kIsSigned<T> ? wrapped<T>(Words<T>(bytes)) : bytes)
  } else {
    VG_RETURN_LANES(T, first[lane * kStride])
  }
}

template <i64 kStride, class T> VG_INLINE void write_lanes(T* first, Pack<T> value) {
  using Stored = typename Lane<T>::type;
  if constexpr (kStride == 1 && sizeof(T) == sizeof(Stored)) {
    VG_EACH_PART(T, reinterpret_cast<typename Register<Stored>::unaligned*>(first)[p] = value.part[p])
  } else if constexpr (kStride == 1 && kIsBool<T>) {
    write_bools(first, value);
  } else if constexpr (kStride == 1 && kIsByte<T>) {
    write_bytes(first, value.part[0]);
  } else {
    VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) first[lane * kStride] = value[lane];
  }
}

// Two to four neighbouring elements of each lane's row, by transposing.
template <i64 kStride, class... Packs> VG_INLINE void write_neighbours(f32* first, Packs... values) {
  constexpr int kCount = sizeof...(values);
  const Vector<i32> columns[] = {Vector<i32>(values.part[0])...};
  const Vector<i32> w = columns[0], x = columns[1], y = columns[2 % kCount], z = columns[3 % kCount];
  if constexpr (kCount == 2) {
    const Vector<i32> rows[] = {shuffled<VG_LOW_ONES>(w, x), shuffled<VG_HIGH_ONES>(w, x)};
    VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      const u64 row = Vector<u64>(rows[lane / 2 % 2])[lane / 4 * 2 + lane % 2];
      __builtin_memcpy(first + lane * kStride, &row, 8);
    }
  } else {
    const Vector<i32> wy0 = shuffled<VG_LOW_ONES>(w, y), wy1 = shuffled<VG_HIGH_ONES>(w, y);
    const Vector<i32> xz0 = shuffled<VG_LOW_ONES>(x, z), xz1 = shuffled<VG_HIGH_ONES>(x, z);
    const Vector<i32> rows[] = {shuffled<VG_LOW_ONES>(wy0, xz0), shuffled<VG_HIGH_ONES>(wy0, xz0),
                                shuffled<VG_LOW_ONES>(wy1, xz1), shuffled<VG_HIGH_ONES>(wy1, xz1)};
    VG_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      // A fourth element may spill into the next lane's row, which is written next.
      const bool may_spill = kStride == kCount && lane < kLanes - 1;
      const char* row = reinterpret_cast<const char*>(rows + lane % 4) + lane / 4 * 16;
      __builtin_memcpy(first + lane * kStride, row, may_spill ? 16 : 4 * kCount);
    }
  }
}

}  // namespace vg

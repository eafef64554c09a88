// On CUDA, a function's large arrays are in a buffer with room for the threads that are launched.

namespace vg {

VG_INLINE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Laid out as CUDA's local memory is: neighbouring threads have neighbouring elements.
template <class T> struct Temporary {
  T* first;
  i64 stride;

  VG_INLINE Temporary(const Buffers& b, i64 offset)
      : first(reinterpret_cast<T*>(b.temporaries + offset * b.threads) + thread_index()),
        stride(b.threads) {}

  VG_INLINE T& operator[](i64 k) const { return first[k * stride]; }
};

}  // namespace vg

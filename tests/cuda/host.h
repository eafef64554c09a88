// What CUDA has built in, so that a kernel's text builds for the host. Threads run one by one.

#include <stddef.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))

static struct { unsigned x; } blockIdx, threadIdx, blockDim, gridDim;

static unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  return __sync_val_compare_and_swap(address, expected, value);
}

static void __threadfence_system() {}

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

namespace host {

// A parameter as NumPy's one-letter dtype code, or '*'.
template <class T> constexpr char kCode = 'V';
template <class T> constexpr char kCode<T*> = '*';
template <> constexpr char kCode<bool> = '?';
template <> constexpr char kCode<int> = 'i';
template <> constexpr char kCode<unsigned> = 'I';
template <> constexpr char kCode<float> = 'f';
template <> constexpr char kCode<double> = 'd';
template <> constexpr char kCode<long long> = 'q';
template <> constexpr char kCode<unsigned long long> = 'Q';

template <class... T> const char* signature(void (*)(T...)) {
  static const char codes[] = {kCode<T>..., 0};
  return codes;
}

template <class T> T take(long long*& words) {
  T value;
  __builtin_memcpy(&value, words, sizeof value);
  words += (sizeof value + 7) / 8;
  return value;
}

template <class... T> struct Call {
  Call(void (*kernel)(T...), T... values) { kernel(values...); }
};

// Backwards, since a GPU promises no order and forwards would hide a dependence on it.
template <class... T> void launch(void (*kernel)(T...), unsigned blocks, unsigned threads, long long* words) {
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    for (threadIdx.x = threads; threadIdx.x--;) {
      long long* next = words;
      Call<T...>{kernel, take<T>(next)...};  // braces evaluate from left to right
    }
  }
}

// An ElementwiseKernel's `raw` array, which here notices an index out of range.
static bool is_out_of_range;

template <class T> struct Raw {
  T* data;
  ptrdiff_t count;

  ptrdiff_t size() const { return count; }
  T& operator[](ptrdiff_t i) const {
    if (i < 0 || i >= count) is_out_of_range = true, i = 0;
    return data[i];
  }
};

// An ElementwiseKernel's launch: its rank, size and shape, then each argument's address, size
// and strides.
struct Loop {
  const long long* words;

  ptrdiff_t size() const { return words[1]; }
  const long long* argument(int k) const { return words + (k + 1) * (2 + words[0]); }

  template <class T> Raw<T> raw(int k, ptrdiff_t) const {
    return {(T*)argument(k)[0], argument(k)[1]};
  }
  template <class T> T& element(int k, ptrdiff_t i) const { return *(T*)address(argument(k), i); }

  __noinline__ long long address(const long long* array, ptrdiff_t i) const {
    long long found = array[0];
    for (int axis = words[0]; axis--; i /= words[2 + axis]) {
      found += i % words[2 + axis] * array[2 + axis];
    }
    return found;
  }
};

}  // namespace host

namespace vg {}
using namespace vg;

#define HOST_EXPORT extern "C" __attribute__((visibility("default")))
#define HOST_KERNEL(name)                                                           \
  HOST_EXPORT const char* name##_signature() { return host::signature(name); }      \
  HOST_EXPORT void name##_launch(unsigned blocks, unsigned threads, long long* words) { \
    host::launch(name, blocks, threads, words);                                     \
  }

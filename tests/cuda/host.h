// What CUDA has built in, so that a kernel's text builds for the host. Threads run one by one.

#include <math.h>
#include <stddef.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))

static struct { unsigned x; } blockIdx, threadIdx;

static unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  return __sync_val_compare_and_swap(address, expected, value);
}

static void __threadfence_system() {}

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

namespace host {

// A parameter as NumPy's one-letter dtype code, or '*'.
template <class T> constexpr char kCode = '?';
template <class T> constexpr char kCode<T*> = '*';
template <> constexpr char kCode<long long> = 'q';
template <> constexpr char kCode<unsigned long long> = 'Q';

template <class... T> const char* signature(void (*)(T...)) {
  static const char codes[] = {kCode<T>..., 0};
  return codes;
}

template <class... T> struct Call {
  Call(void (*kernel)(T...), T... values) { kernel(values...); }
};

// Backwards, since a GPU promises no order and forwards would hide a dependence on it.
template <class... T> void launch(void (*kernel)(T...), unsigned blocks, unsigned threads, long long* words) {
  for (blockIdx.x = blocks; blockIdx.x--;) {
    for (threadIdx.x = threads; threadIdx.x--;) {
      long long* next = words;
      Call<T...>{kernel, T(*next++)...};  // braces evaluate from left to right
    }
  }
}

}  // namespace host

#define HOST_EXPORT extern "C" __attribute__((visibility("default")))
#define HOST_KERNEL(name)                                                           \
  HOST_EXPORT const char* name##_signature() { return host::signature(vg::name); }  \
  HOST_EXPORT void name##_launch(unsigned blocks, unsigned threads, long long* words) { \
    host::launch(vg::name, blocks, threads, words);                                 \
  }

// What differs between operating systems: exports, clocks and threads.

#ifdef _WIN32
#define VG_EXPORT extern "C" __declspec(dllexport)
// This takes a function from the C library that Python uses, and not from the compiler's own.
#define VG_IMPORT __declspec(dllimport)
#define hypotf _hypotf

// Declared here because <windows.h> would take longer to compile than a kernel.
extern "C" {
VG_IMPORT int QueryPerformanceCounter(long long*);
VG_IMPORT int QueryPerformanceFrequency(long long*);
VG_IMPORT int SwitchToThread();
VG_IMPORT void* CreateThread(void*, unsigned long long, void* (*)(void*), void*, unsigned, unsigned*);
VG_IMPORT unsigned WaitForSingleObject(void*, unsigned);
VG_IMPORT int CloseHandle(void*);
}
#else
#define VG_EXPORT extern "C" __attribute__((visibility("default")))
#define VG_IMPORT

#include <pthread.h>
#include <sched.h>
#include <time.h>
#endif

namespace vg {

// Room for an env's temporary arrays.
constexpr int kStackBytes = 16 << 20;

#ifdef _WIN32

// A thread's own clock ticks only 64 times a second here.
inline long long now_ns(bool /* is_threads_own */ = false) {
  long long ticks, per_second;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&per_second);
  return ticks * (1e9 / per_second);
}

inline void yield() { SwitchToThread(); }
inline void nap() { yield(); }  // the shortest sleep is a millisecond or more
inline void after_fork(void (*)()) {}

inline bool start_thread(void* (*run)(void*), void* argument, bool waits = false) {
  constexpr unsigned kOnlyReserveStack = 0x10000, kForever = ~0u;
  void* thread = CreateThread(nullptr, kStackBytes, run, argument, kOnlyReserveStack, nullptr);
  if (thread && waits) WaitForSingleObject(thread, kForever);
  if (thread) CloseHandle(thread);
  return thread;
}

// Python's threads have as little as 1 MB of stack here, so a call that needs much gets a thread.
template <long long kBytes, class Call> inline long long with_stack_of(Call call) {
  if constexpr (kBytes < 512 << 10) return call();
  struct Errand { Call& call; long long result; } errand{call, 0};
  const auto run = [](void* it) {
    static_cast<Errand*>(it)->result = static_cast<Errand*>(it)->call();
    return it;
  };
  while (!start_thread(run, &errand, true)) yield();
  return errand.result;
}

#else

inline long long now_ns(bool is_threads_own = false) {
  timespec time;
  clock_gettime(is_threads_own ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}

inline void yield() { sched_yield(); }

inline void nap() {
  const timespec length = {0, 20000};
  nanosleep(&length, nullptr);
}

inline void after_fork(void (*in_child)()) { pthread_atfork(nullptr, nullptr, in_child); }

inline bool start_thread(void* (*run)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  return !error;
}

// Python's own threads have 8 MB of stack or more.
template <long long kBytes, class Call> inline long long with_stack_of(Call call) { return call(); }

#endif

}  // namespace vg

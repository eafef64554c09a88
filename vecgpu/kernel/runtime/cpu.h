// The CPU's entry points: lanes first, then whatever they left, in chunks that threads share.

#include <pthread.h>
#include <time.h>

namespace vg {

// Threads start afresh for each call, which is safe across a fork and free when idle. With
// this cost for each, the best number of them is sqrt(work / cost).
constexpr i64 kThreadCostNs = 40000;
constexpr i64 kMaxThreads = 256;
constexpr i64 kGroup = 64;
constexpr i64 kNobody = ~u64(0) >> 1;

struct Job {
  const Buffers& buffers;
  void (*run)(Job&, i64 begin, i64 end);
  i64 chunk = 0, next = 0, work_ns = 0;
  i64 first_fault = kNobody;
  bool abandoned = false;
};

// The other copies go on, so that nothing depends on the threads. But if one loop is endless,
// they all may be.
VG_OUTLINE void report(Job& job, i64 i, int code) {
  const i64 mine = i << 24 | code;
  i64 first = __atomic_load_n(&job.first_fault, __ATOMIC_RELAXED);
  while (mine < first && !__atomic_compare_exchange_n(&job.first_fault, &first, mine, false,
                                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
  if (is_endless(code)) __atomic_store_n(&job.abandoned, true, __ATOMIC_RELAXED);
}

VG_INLINE bool goes_on(Job& job) { return !__atomic_load_n(&job.abandoned, __ATOMIC_RELAXED); }

#if VG_PACKS
// The episode logic for one pack. Clears a bit in `left` for each copy that has moved, and sets
// one in `finals` for each whose same-step record needs attention.
VG_INLINE void conclude_lanes(const Buffers& b, i64 i, Mask running, LaneOutcome outcome,
                              u64& left, u64& finals) {
  const Place<i64, 1> elapsed{b.elapsed + i};
  const Mask moved = op::bit_and(running, op::invert(outcome.flagged));
  const Pack<i64> steps = op::add(elapsed.load_lanes(), convert<i64>(moved));
  elapsed.store(steps);
  const Mask ended = op::bit_and(moved, conclude(b, i, outcome, steps));
  if (b.autoreset == kSameStep) {
    const Mask had_ended = op::bit_and(moved, read_lanes<1>(b.final_mask + i));
    finals |= u64(bits_of(op::bit_or(ended, had_ended))) << i % kGroup;
  } else {
    static_assert(kRunning == false && kEnded == true);
    write_lanes<1>(reinterpret_cast<bool*>(b.status + i), op::bit_or(ended, op::invert(running)));
  }
  left &= ~(u64(bits_of(moved)) << i % kGroup);
}

VG_INLINE void step_lanes(const Buffers& b, i64 first, i64 count, u64& left, u64& finals) {
  for (i64 i = first; i + VG_PACKS * kLanes <= first + count; i += VG_PACKS * kLanes) {
    Mask running[VG_PACKS];
    LaneOutcome outcome[VG_PACKS];
    VG_UNROLL for (int at = 0; at < VG_PACKS; ++at) {
      running[at] = op::eq(read_lanes<1>(b.status + i + at * kLanes), Pack<u8>(kRunning));
    }
    env_step_lanes(b, i, running, outcome);
    VG_UNROLL for (int at = 0; at < VG_PACKS; ++at) {
      conclude_lanes(b, i + at * kLanes, running[at], outcome[at], left, finals);
    }
  }
}
#endif

VG_OUTLINE int step_alone(const Buffers& b, i64 i) { return step_copy(b, i); }

VG_OUTLINE int finish_alone(const Buffers& b, i64 i) {
  return after_step(b, i, b.terminations[i] | b.truncations[i]);
}

static void step_range(Job& job, i64 begin, i64 end) {
  for (i64 first = begin; first < end; first += kGroup) {
    const i64 count = end - first < kGroup ? end - first : kGroup;
    u64 left = ~u64(0) >> (kGroup - count), finals = 0;
#if VG_PACKS
    // A local copy, which stores through its pointers cannot change.
    const Buffers b = job.buffers;
    step_lanes(b, first, count, left, finals);
#endif
    for (u64 rest = left | finals; rest && goes_on(job); rest &= rest - 1) {
      const i64 at = __builtin_ctzll(rest), i = first + at;
      const int fault = left >> at & 1 ? step_alone(job.buffers, i) : finish_alone(job.buffers, i);
      if (fault) report(job, i, fault);
    }
  }
}

static void reset_range(Job& job, i64 begin, i64 end) {
  for (i64 i = begin; i < end && goes_on(job); ++i) {
    if (const int fault = reset_copy(job.buffers, i)) report(job, i, fault);
  }
}

static i64 now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static void* work(void* argument) {
  Job& job = *static_cast<Job*>(argument);
  const i64 count = job.buffers.count, started = now_ns();
  for (i64 begin; (begin = __atomic_fetch_add(&job.next, job.chunk, __ATOMIC_RELAXED)) < count;) {
    job.run(job, begin, begin + job.chunk < count ? begin + job.chunk : count);
  }
  __atomic_fetch_add(&job.work_ns, now_ns() - started, __ATOMIC_RELAXED);
  return nullptr;
}

// `work_ns` says how long this took last time. Returns the first fault as `copy << 24 | code`.
static i64 run(Job job, i64& work_ns) {
  const Buffers& b = job.buffers;
  i64 threads = 1;
  while (threads < b.max_threads && threads < kMaxThreads && threads * kGroup < b.count &&
         (threads + 1) * (threads + 1) * kThreadCostNs <= work_ns) ++threads;
  job.chunk = threads == 1 ? b.count : (b.count / (8 * threads * kGroup) + 1) * kGroup;

  pthread_t helpers[kMaxThreads];
  i64 started = 0;
  if (threads > 1) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 16 << 20);  // room for an env's temporary arrays
    while (started < threads - 1 && !pthread_create(helpers + started, &attributes, work, &job)) ++started;
    pthread_attr_destroy(&attributes);
  }
  work(&job);
  while (started) pthread_join(helpers[--started], nullptr);
  // It falls at once but rises slowly, so that one interrupted call starts no threads.
  work_ns = job.work_ns < 2 * work_ns + 1000 ? job.work_ns : 2 * work_ns + 1000;
  return job.first_fault == kNobody ? 0 : job.first_fault;
}

// Whether the step may go ahead, before anything moves.
static bool is_legal(const Buffers b) {
  i64 wrong = 0;
  for (i64 i = 0; i < b.count; ++i) wrong |= !action_is_valid(b, i);
  if (b.autoreset == kDisabled) {
    for (i64 i = 0; i < b.count; ++i) wrong |= b.status[i];
  }
  return !wrong;
}

}  // namespace vg

#define VG_EXPORT extern "C" __attribute__((visibility("default"))) vg::i64

VG_EXPORT vg_step_unchecked(vg::Buffers* b) { return vg::run({*b, vg::step_range}, b->step_ns); }
VG_EXPORT vg_step(vg::Buffers* b) { return vg::is_legal(*b) ? vg_step_unchecked(b) : -1; }
VG_EXPORT vg_reset(vg::Buffers* b) { return vg::run({*b, vg::reset_range}, b->reset_ns); }

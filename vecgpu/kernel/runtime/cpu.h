// The CPU's entry points: lanes first, then whatever they left, in chunks that threads share.

#include <pthread.h>
#include <sched.h>
#include <time.h>

namespace vg {

constexpr i64 kGroup = 64;
constexpr i64 kNobody = ~u64(0) >> 1;

// An output that the caller wants a copy of.
struct Delivery {
  char* to;
  const char* from;
  i64 row_bytes;
};

struct Job {
  const Buffers& buffers;
  void (*run)(Job&, i64 begin, i64 end);
  const Delivery* deliveries = nullptr;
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
    // An agent can leave while its world goes on.
    finals |= u64(bits_of(kAgents ? moved : op::bit_or(ended, had_ended))) << i % kGroup;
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

static __attribute__((noinline)) void step_range(Job& job, i64 begin, i64 end) {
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

// In pieces that are still in the cache.
static void step_and_copy_range(Job& job, i64 begin, i64 end) {
  constexpr i64 kPiece = 8 * kGroup;
  for (i64 first = begin; first < end; first += kPiece) {
    const i64 count = end - first < kPiece ? end - first : kPiece;
    step_range(job, first, first + count);
    for (const Delivery* it = job.deliveries; it->from; ++it) {
      __builtin_memcpy(it->to + first * it->row_bytes, it->from + first * it->row_bytes, count * it->row_bytes);
    }
  }
}

static void reset_range(Job& job, i64 begin, i64 end) {
  for (i64 i = begin; i < end && goes_on(job); ++i) {
    if (const int fault = reset_copy(job.buffers, i)) report(job, i, fault);
  }
}

// Whether the step may go ahead, before anything moves.
static void check_range(Job& job, i64 begin, i64 end) {
  const Buffers b = job.buffers;
  i64 wrong = 0;
  for (i64 i = begin; i < end; ++i) wrong |= !action_is_valid(b, i);
  if (b.autoreset == kDisabled) {
    for (i64 i = begin; i < end; ++i) wrong |= b.status[i];
  }
  if (wrong) report(job, begin, kBadAction);
}

// A helper thread waits a moment for another call, and then ends. So none is there when the
// caller is idle, or forks after a pause. The caller never waits for one to arrive.
constexpr i64 kLingerNs = 100000;
// The best number of threads is sqrt(work / cost), for the cost of adding one.
constexpr i64 kStartCostNs = 40000, kWakeCostNs = 3000;
// After this many calls in quick succession, more will probably follow.
constexpr i64 kStreak = 8;
constexpr i64 kMaxThreads = 256;

template <class T> VG_INLINE T read(const T& shared) { return __atomic_load_n(&shared, __ATOMIC_SEQ_CST); }
template <class T> VG_INLINE void write(T& shared, T value) { __atomic_store_n(&shared, value, __ATOMIC_SEQ_CST); }
VG_INLINE i64 fetch_add(i64& shared, i64 value) { return __atomic_fetch_add(&shared, value, __ATOMIC_SEQ_CST); }
VG_INLINE bool claim(bool& is_taken) { return !__atomic_exchange_n(&is_taken, true, __ATOMIC_SEQ_CST); }

static i64 now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}

// A thread takes the same share at every call, which keeps that state in its core's cache, and
// then helps with the others'.
struct Shares {
  Job& job;
  i64 threads, chunk, size, work_ns = 0;
  struct alignas(64) { i64 next; } cursors[kMaxThreads];

  Shares(Job& job, i64 threads, i64 grain) : job(job), threads(threads) {
    const i64 grains = (job.buffers.count - 1) / (threads * grain) + 1;
    size = grains * grain;
    chunk = (grains + 7) / 8 * grain;
    for (i64 at = 0; at < threads; ++at) cursors[at].next = at * size;
  }

  i64 work(i64 thread) {
    const i64 started = now_ns(), count = job.buffers.count;
    for (i64 turn = 0; turn < threads; ++turn) {
      const i64 at = (thread + turn) % threads, end = (at + 1) * size < count ? (at + 1) * size : count;
      for (i64 begin; (begin = fetch_add(cursors[at].next, chunk)) < end;) {
        job.run(job, begin, begin + chunk < end ? begin + chunk : end);
      }
    }
    const i64 taken = now_ns() - started;
    fetch_add(work_ns, taken);
    return taken;
  }
};

// The helpers of one library. One call at a time can use them.
static struct Crew {
  Shares* shares;
  i64 calls, inside, last_call_ns;
  alignas(64) i64 streak, alone_until_ns;
  bool is_in_use, is_alive[kMaxThreads];
} crew;

static void* help(void* argument) {
  const i64 thread = reinterpret_cast<i64>(argument);
  for (i64 served = -1, idle_since = now_ns(); now_ns() - idle_since < kLingerNs;) {
    if (read(crew.calls) == served) {
      sched_yield();  // to anything else that wants this core
      continue;
    }
    served = read(crew.calls);
    fetch_add(crew.inside, 1);
    Shares* shares = read(crew.shares);
    const bool is_wanted = shares && thread < shares->threads;
    if (is_wanted) shares->work(thread);
    fetch_add(crew.inside, -1);
    if (is_wanted) idle_since = now_ns();
  }
  write(crew.is_alive[thread], false);
  return nullptr;
}

static void start_helper(i64 thread) {
  static const int forgets_after_fork = pthread_atfork(nullptr, nullptr, [] { crew = {}; });
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, 16 << 20);  // room for an env's temporary arrays
  pthread_t helper;
  if (pthread_create(&helper, &attributes, help, reinterpret_cast<void*>(thread))) {
    write(crew.is_alive[thread], false);
  }
  pthread_attr_destroy(&attributes);
}

// Returns the time that all threads spent on it.
static i64 run_together(Job& job, i64 threads, i64 grain) {
  Shares shares(job, threads, grain);
  write(crew.shares, &shares);
  fetch_add(crew.calls, 1);
  for (i64 thread = 1; thread < threads; ++thread) {
    if (!read(crew.is_alive[thread]) && claim(crew.is_alive[thread])) start_helper(thread);
  }
  const i64 own_ns = shares.work(0), done = now_ns();
  write(crew.shares, static_cast<Shares*>(nullptr));
  // A helper that takes long has lost its core. Sleeping lets it have this one.
  const timespec nap = {0, 20000};
  i64 waited = 0;
  for (; read(crew.inside); waited = now_ns() - done) {
    if (waited > kStartCostNs) nanosleep(&nap, nullptr);
  }
  // The cores are busy, then. Going alone for a while keeps what that costs to a twentieth.
  if (waited > own_ns + kStartCostNs) crew.alone_until_ns = done + 20 * waited;
  return shares.work_ns;
}

static i64 run_timed(Job& job, i64 expected_ns) {
  const Buffers& b = job.buffers;
  const i64 started = now_ns(), grain = VG_PACKS || expected_ns < 1000 * b.count ? kGroup : 1;
  const bool has_crew = claim(crew.is_in_use);
  i64 threads = 1;
  if (has_crew && started >= crew.alone_until_ns) {
    crew.streak = started - crew.last_call_ns < kLingerNs ? crew.streak + 1 : 0;
    const i64 cost = crew.streak < kStreak ? kStartCostNs : kWakeCostNs;
    while (threads < b.max_threads && threads < kMaxThreads && threads * grain < b.count &&
           (threads + 1) * (threads + 1) * cost <= expected_ns) ++threads;
  }
  i64 work_ns = 0;
  if (threads > 1) work_ns = run_together(job, threads, grain);
  else job.run(job, 0, b.count);
  const i64 finished = now_ns();
  if (has_crew) {
    crew.last_call_ns = finished;
    write(crew.is_in_use, false);
  }
  return threads > 1 ? work_ns : finished - started;
}

// `work_ns` says how long this took last time. Returns the first fault as `copy << 24 | code`.
static i64 run(Job job, i64& work_ns) {
  if (VG_PACKS && job.buffers.count <= kGroup) {
    job.run(job, 0, job.buffers.count);  // it cannot be split, and the clock is not free
  } else {
    // It falls at once but rises slowly, so that one interrupted call starts no threads.
    const i64 taken = run_timed(job, work_ns), most = 4 * work_ns + 1000;
    work_ns = taken < most ? taken : most;
  }
  return job.first_fault == kNobody ? 0 : job.first_fault;
}

static bool is_legal(const Buffers& b) {
  constexpr i64 kWorthThreads = 1 << 16;
  Job job{b, check_range};
  if (b.count < kWorthThreads) check_range(job, 0, b.count);
  else run_timed(job, b.count);
  return job.first_fault == kNobody;
}

}  // namespace vg

#define VG_EXPORT extern "C" __attribute__((visibility("default"))) vg::i64

VG_EXPORT vg_step_unchecked(vg::Buffers* b) { return vg::run({*b, vg::step_range}, b->step_ns); }
VG_EXPORT vg_step(vg::Buffers* b) { return vg::is_legal(*b) ? vg_step_unchecked(b) : -1; }
VG_EXPORT vg_step_and_copy(vg::Buffers* b, const vg::Delivery* deliveries) {
  return vg::is_legal(*b) ? vg::run({*b, vg::step_and_copy_range, deliveries}, b->step_ns) : -1;
}
VG_EXPORT vg_reset(vg::Buffers* b) { return vg::run({*b, vg::reset_range}, b->reset_ns); }

#if VG_HAS_STATE
// Writes each world's global state.
VG_EXPORT vg_state(vg::Buffers* b) {
  const auto state_range = [](vg::Job& job, vg::i64 begin, vg::i64 end) {
    for (vg::i64 i = begin; i < end && goes_on(job); ++i) {
      if (const int fault = env_state(job.buffers, i, 0)) report(job, i, fault);
    }
  };
  return vg::run({*b, state_range}, b->state_ns);
}
#endif

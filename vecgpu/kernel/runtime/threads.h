// Runs a job over all copies, on as many threads as pay.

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

  // Returns how many copies this thread took.
  i64 work(i64 thread) {
    const i64 started = now_ns(), count = job.buffers.count;
    i64 taken = 0;
    for (i64 turn = 0; turn < threads; ++turn) {
      const i64 at = (thread + turn) % threads, end = (at + 1) * size < count ? (at + 1) * size : count;
      for (i64 begin; (begin = fetch_add(cursors[at].next, chunk)) < end;) {
        const i64 length = end - begin < chunk ? end - begin : chunk;
        job.run(job, begin, begin + length);
        taken += length;
      }
    }
    fetch_add(work_ns, now_ns() - started);
    return taken;
  }
};

// When helpers lose more time than they have lately saved, the cores are busy, and the caller works
// alone for a multiple of the loss. One mishap costs little, but the multiple grows with each.
struct Account {
  static constexpr i64 kMostSavedNs = 10000000, kLongestAloneNs = 1000000000, kMostMishaps = 4;

  i64 saved_ns, alone_ns, mishaps;

  void book(i64 gain_ns) {
    // Savings excuse one long loss, and not a run of short ones.
    saved_ns = gain_ns + (gain_ns < 0 ? saved_ns / 2 : saved_ns);
    if (saved_ns >= kMostSavedNs) *this = {kMostSavedNs, 0, 0};
    if (saved_ns >= 0) return;
    if (mishaps < kMostMishaps) ++mishaps;
    const i64 owed_ns = -saved_ns << 2 * mishaps;
    *this = {0, owed_ns < kLongestAloneNs ? owed_ns : kLongestAloneNs, mishaps};
  }
};

// The helpers of one library. One call at a time can use them.
static struct Crew {
  Shares* shares;
  i64 calls, inside, last_call_ns;
  alignas(64) i64 streak;
  Account account;
  bool is_in_use, is_alive[kMaxThreads];
} crew;

static void* help(void* argument) {
  const i64 thread = reinterpret_cast<i64>(argument);
  for (i64 served = -1, idle_since = now_ns(); now_ns() - idle_since < kLingerNs;) {
    if (read(crew.calls) == served) {
      yield();  // to anything else that wants this core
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
  static const bool forgets_after_fork = (after_fork([] { crew = {}; }), true);
  if (!start_thread(help, reinterpret_cast<void*>(thread))) write(crew.is_alive[thread], false);
}

// Returns the time that all threads spent on it.
static i64 run_together(Job& job, i64 threads, i64 grain, i64 started) {
  Shares shares(job, threads, grain);
  write(crew.shares, &shares);
  fetch_add(crew.calls, 1);
  for (i64 thread = 1; thread < threads; ++thread) {
    if (!read(crew.is_alive[thread]) && claim(crew.is_alive[thread])) start_helper(thread);
  }
  // A new helper may take this very core. The clock that shows it is too slow for a streak.
  const bool is_streak = crew.streak >= kStreak;
  const i64 before = now_ns(!is_streak), own_copies = shares.work(0), own_ns = now_ns(!is_streak) - before;
  write(crew.shares, static_cast<Shares*>(nullptr));
  // A helper that takes long has lost its core. Sleeping lets it have this one.
  for (const i64 done = now_ns(); read(crew.inside);) {
    if (now_ns() - done > kStartCostNs) nap();
  }
  const i64 by_itself_ns = own_copies ? i64(f64(own_ns) * job.buffers.count / own_copies) : shares.work_ns;
  const i64 gain_ns = by_itself_ns - (now_ns() - started);
  // Outside a streak, helpers have yet to linger and end. In one, later calls repay their start.
  if (!is_streak) crew.account.book(gain_ns - kStartCostNs);
  else if (gain_ns > 0 || gain_ns < -threads * kStartCostNs) crew.account.book(gain_ns);
  return shares.work_ns;
}

static i64 run_timed(Job& job, i64 expected_ns) {
  const Buffers& b = job.buffers;
  const i64 started = now_ns(), grain = VG_PACKS || expected_ns < 1000 * b.count ? kGroup : 1;
  const bool has_crew = claim(crew.is_in_use);
  i64 threads = 1;
  if (has_crew) {
    crew.streak = started - crew.last_call_ns < kLingerNs ? crew.streak + 1 : 0;
    const i64 cost = crew.streak < kStreak ? kStartCostNs : kWakeCostNs;
    while (threads < b.max_threads && threads < kMaxThreads && threads * grain < b.count &&
           (threads + 1) * (threads + 1) * cost <= expected_ns) ++threads;
  }
  const bool is_held_back = threads > 1 && crew.account.alone_ns > 0;
  if (is_held_back) threads = 1;
  i64 work_ns = 0;
  if (threads > 1) work_ns = run_together(job, threads, grain, started);
  else job.run(job, 0, b.count);
  const i64 finished = now_ns();
  if (has_crew) {
    if (is_held_back) crew.account.alone_ns -= finished - started;
    crew.last_call_ns = finished;
    write(crew.is_in_use, false);
  }
  return threads > 1 ? work_ns : finished - started;
}

// `work_ns` says how long this took last time. Returns the first fault as `copy << 24 | code`.
static i64 run_here(Job job, i64& work_ns) {
  if (VG_PACKS && job.buffers.count <= kGroup) {
    job.run(job, 0, job.buffers.count);  // it cannot be split, and the clock is not free
  } else {
    // It falls at once but rises slowly, so that one interrupted call starts no threads.
    const i64 taken = run_timed(job, work_ns), most = 4 * work_ns + 1000;
    work_ns = taken < most ? taken : most;
  }
  return job.first_fault == kNobody ? 0 : job.first_fault;
}

VG_INLINE i64 run(Job job, i64& work_ns) {
  return with_stack_of<VG_STACK_BYTES>([&] { return run_here(job, work_ns); });
}

}  // namespace vg

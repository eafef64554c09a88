// The CPU's entry points: lanes first, then whatever they left, in chunks that threads share.
// What is still to do for a copy after that is in `left`: a wait for its turn, or a fault.

namespace vg {

// So few copies are still in the cache when their turn comes again.
constexpr i64 kPiece = 8 * kGroup;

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

VG_INLINE void leave(Job& job, i64 i, int code) {
  job.buffers.left[i] = code;
  if (code != kWaiting && code != kResetWaiting) report(job, i, code);
}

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

VG_OUTLINE int reset_alone(const Buffers& b, i64 i) { return reset_copy(b, i); }

VG_OUTLINE int finish_alone(const Buffers& b, i64 i) {
  return after_step(b, i, b.terminations[i] | b.truncations[i]);
}

// The copies that lanes leave mostly start an episode. Their generators are fetched meanwhile.
static __attribute__((noinline)) void step_piece(Job& job, i64 begin, i64 end) {
  constexpr u16 kHasMoved = 1 << 15;
  u16 waiting[kPiece], *last = waiting;
  // A local copy, which stores through its pointers cannot change.
  const Buffers b = job.buffers;
  for (i64 first = begin; first < end; first += kGroup) {
    const i64 count = end - first < kGroup ? end - first : kGroup;
    u64 left = ~u64(0) >> (kGroup - count), finals = 0;
#if VG_PACKS
    step_lanes(b, first, count, left, finals);
#endif
    for (u64 rest = left | finals; rest; rest &= rest - 1) {
      const i64 at = __builtin_ctzll(rest);
      *last++ = first - begin + at + (finals >> at & 1) * kHasMoved;
      if (VG_PACKS) generator(b, first + at).prefetch();
    }
  }
  for (const u16* it = waiting; it != last; ++it) {
    const i64 i = begin + *it % kHasMoved;
    const int code = *it & kHasMoved ? finish_alone(job.buffers, i)
                     : goes_on(job)  ? step_alone(job.buffers, i) : kWaiting;
    if (code) leave(job, i, code);
  }
}

static void step_range(Job& job, i64 begin, i64 end) {
  for (i64 first = begin; first < end; first += kPiece) {
    const i64 count = end - first < kPiece ? end - first : kPiece;
    step_piece(job, first, first + count);
    for (const Delivery* it = job.deliveries; it && it->from; ++it) {
      __builtin_memcpy(it->to + first * it->row_bytes, it->from + first * it->row_bytes, count * it->row_bytes);
    }
  }
}

static void reset_range(Job& job, i64 begin, i64 end) {
  for (i64 i = begin; i < end; ++i) {
    if (const int code = goes_on(job) ? reset_alone(job.buffers, i) : kWaiting) leave(job, i, code);
  }
}

// Templates, so that those of a kernel with shared generators take their place.
template <class B> VG_INLINE void remember_shared(const B&) {}
template <class B> VG_INLINE void take_back_shared(const B&) {}

// Gives the waiting copies their turns, as a loop would, and stops at the first with a fault.
template <auto kCall> static i64 give_turns(const Buffers& b, i64 first) {
  for (i64 i = first; i < b.count; ++i) {
    int code = b.left[i];
    if (!code) continue;
    remember_shared(b);
    if (code == kWaiting) code = kCall(b, i);
    if (code == kResetWaiting) code = start_episode(b, i);
    b.left[i] = code;
    if (!code) continue;
    take_back_shared(b);
    return i << 24 | code;
  }
  return 0;
}

template <auto kCall> static i64 in_order(const Buffers& b, i64 first) {
  return with_stack_of<VG_STACK_BYTES>([&] { return give_turns<kCall>(b, first); });
}

template <auto kCall> static i64 all_in_order(const Buffers& b) {
  for (i64 i = 0; i < b.count; ++i) b.left[i] = kWaiting;
  return in_order<kCall>(b, 0);
}

// The actions of the steps since the state was saved, from which a failed call is taken back.
struct Log {
  i64 steps, limit;
  // One with no `rows` ends them. A narrow one keeps each 64-bit action in a byte.
  struct Column {
    char* rows;
    const char* const* actions;
    i64 copy_bytes, is_narrow;
  } columns[];
};

// The host puts it right after the arguments.
VG_INLINE Log& log_of(const Buffers& b) { return *reinterpret_cast<Log*>(const_cast<Buffers*>(&b) + 1); }

VG_INLINE void narrow(char* __restrict__ to, const i64* __restrict__ from, i64 count) {
  for (i64 k = 0; k < count; ++k) to[k] = from[k];
}

VG_INLINE void log_actions(const Log& log, i64 count, i64 begin, i64 end) {
  for (const Log::Column* it = log.columns; it->rows; ++it) {
    const i64 first = begin * it->copy_bytes, bytes = (end - begin) * it->copy_bytes;
    char* to = it->rows + log.steps * count * it->copy_bytes + first;
    if (it->is_narrow) narrow(to, reinterpret_cast<const i64*>(*it->actions) + first, bytes);
    else __builtin_memcpy(to, *it->actions + first, bytes);
  }
}

// Whether the step may go ahead, before anything moves.
static void check_range(Job& job, i64 begin, i64 end) {
  const Buffers b = job.buffers;
  i64 wrong = 0;
  for (i64 first = begin; first < end; first += kPiece) {
    const i64 last = end - first < kPiece ? end : first + kPiece;
    for (i64 i = first; i < last; ++i) wrong |= !action_is_valid(b, i);
    log_actions(log_of(job.buffers), b.count, first, last);
  }
  if (b.autoreset == kDisabled) {
    for (i64 i = begin; i < end; ++i) wrong |= b.status[i];
  }
  if (wrong) report(job, begin, kBadAction);
}

static bool is_legal(const Buffers& b) {
  constexpr i64 kWorthThreads = 1 << 16;
  Job job{b, check_range};
  if (b.count < kWorthThreads) check_range(job, 0, b.count);
  else run_timed(job, b.count);
  return job.first_fault == kNobody;
}

static i64 step_unchecked(Buffers& b, const Delivery* deliveries) {
  i64 fault = VG_STEP_IN_ORDER ? all_in_order<step_alone>(b) : run({b, step_range, deliveries}, b.step_ns);
  if (VG_RESET_IN_ORDER && !VG_STEP_IN_ORDER) fault = in_order<step_alone>(b, 0);
  log_of(b).steps += !fault;
  return fault;
}

static i64 step(Buffers& b, const Delivery* deliveries) {
  constexpr i64 kRefused = -1, kLogIsFull = -2;
  if (log_of(b).steps >= log_of(b).limit) return kLogIsFull;
  return is_legal(b) ? step_unchecked(b, deliveries) : kRefused;
}

}  // namespace vg

VG_EXPORT vg::i64 vg_step_unchecked(vg::Buffers* b) { return vg::step_unchecked(*b, nullptr); }
VG_EXPORT vg::i64 vg_step(vg::Buffers* b) { return vg::step(*b, nullptr); }
VG_EXPORT vg::i64 vg_step_and_copy(vg::Buffers* b, const vg::Delivery* to) { return vg::step(*b, to); }
VG_EXPORT vg::i64 vg_reset(vg::Buffers* b) {
  if (VG_RESET_IN_ORDER) return vg::all_in_order<vg::reset_alone>(*b);
  return vg::run({*b, vg::reset_range}, b->reset_ns);
}

// These go on with a call that has stopped, from copy `first`.
VG_EXPORT vg::i64 vg_resume_step(vg::Buffers* b) { return vg::in_order<vg::step_alone>(*b, b->first); }
VG_EXPORT vg::i64 vg_resume_reset(vg::Buffers* b) { return vg::in_order<vg::reset_alone>(*b, b->first); }

#if VG_HAS_STATE
// Writes each world's global state.
VG_EXPORT vg::i64 vg_state(vg::Buffers* b) {
  const auto state_range = [](vg::Job& job, vg::i64 begin, vg::i64 end) {
    for (vg::i64 i = begin; i < end && goes_on(job); ++i) {
      if (const int fault = env_state(job.buffers, i, 0)) report(job, i, fault);
    }
  };
  return vg::run({*b, state_range}, b->state_ns);
}
#endif

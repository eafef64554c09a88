// What surrounds the env's own code: seeds, time limits and the three autoreset modes.
// A function that returns an int returns a fault code, or zero.

namespace vg {

// A copy has one row of results, or one for each of its agents.
constexpr i64 kRows = kAgents ? kAgents : 1;

// A column holds `size` elements for each of `count` agents, from `first` on.
struct Row {
  i64 begin, end;

  VG_INLINE Row(i64 i, i64 agent, i64 size, i64 first, i64 count)
      : begin((i * count + agent - first) * size),
        end(first <= agent && agent < first + count ? begin + size : begin) {}

  template <class T> VG_INLINE void copy(T* __restrict__ to, const T* __restrict__ from) const {
    for (i64 k = begin; k < end; ++k) to[k] = from[k];
  }
  template <class T> VG_INLINE void clear(T* to) const {
    for (i64 k = begin; k < end; ++k) to[k] = 0;
  }
};

#define VG_ROW(...) Row(i, agent, __VA_ARGS__)

// Counts a step and writes its outcome, for one copy or for lanes. Returns whether it ended.
template <class Bool, class Real, class Int>
VG_INLINE Bool conclude(const Buffers& b, i64 i, OutcomeOf<Bool, Real> outcome, Int elapsed) {
  const Bool truncated = op::bit_or(outcome.truncated, op::le(Int(b.time_limit), elapsed));
  if (b.narrow_rewards) output<1>(b, reinterpret_cast<f32*>(b.rewards), i, 0).store(outcome.reward);
  else output<1>(b, b.rewards, i, 0).store(outcome.reward);
  output<1>(b, b.terminations, i, 0).store(outcome.terminated);
  output<1>(b, b.truncations, i, 0).store(truncated);
  return op::bit_or(outcome.terminated, truncated);
}

VG_INLINE void conclude_without_step(const Buffers& b, i64 i) { conclude(b, i, Outcome{}, i64(0)); }

// With same-step autoreset, sets a row's last step aside before a reset overwrites it. Agents'
// rewards and flags are columns like any other, so they are always set aside.
VG_INLINE void record_row(const Buffers& b, i64 i, i64 agent) {
  bool ended = b.VG_ENDED[i * kRows + agent];
#define VG_RECORD(name, ...)                                    \
  if (ended) VG_ROW(__VA_ARGS__).copy(b.final_##name, b.name);  \
  else VG_ROW(__VA_ARGS__).clear(b.final_##name);
  VG_OBSERVATIONS(VG_RECORD) VG_INFOS(VG_RECORD)
  ended = b.final_mask[i];
  VG_WORLD_INFOS(VG_RECORD)
#undef VG_RECORD
#define VG_KEEP(name, ...) VG_ROW(__VA_ARGS__).copy(b.final_##name, b.name);
  VG_OUTCOMES(VG_KEEP)
#undef VG_KEEP
}

// Where each agent has a thread, the rows have a launch of their own.
VG_INLINE void record_final(const Buffers& b, i64 i, bool ended) {
  b.final_mask[i] = ended;
  for (i64 agent = 0; agent < kRows && !VG_STAGED; ++agent) record_row(b, i, agent);
}

VG_INLINE void repeat_row(const Buffers& b, i64 i, i64 agent) {
#define VG_REPEAT(name, ...) \
  if (b.name != b.last_##name) VG_ROW(__VA_ARGS__).copy(b.name, b.last_##name);
  VG_OBSERVATIONS(VG_REPEAT)
#undef VG_REPEAT
#define VG_CLEAR(name, ...) VG_ROW(__VA_ARGS__).clear(b.name);
  VG_INFOS(VG_CLEAR) VG_WORLD_INFOS(VG_CLEAR) VG_OUTCOMES(VG_CLEAR)
#undef VG_CLEAR
}

// A copy that does not move repeats its last observation and reports nothing.
VG_INLINE void stand_still(const Buffers& b, i64 i) {
  for (i64 agent = 0; agent < kRows; ++agent) repeat_row(b, i, agent);
}

// On the CPU it has several callers, and a long reset is slow to compile more than once.
#ifdef VG_CUDA
VG_INLINE
#else
VG_OUTLINE
#endif
int start_episode(const Buffers& b, i64 i, i64 seed = kNoSeed, bool has_options = false) {
  b.elapsed[i] = 0;
  b.status[i] = kRunning;
  return env_reset(b, i, seed != kNoSeed, seed, has_options);
}

// If only `reset` draws from a generator that the copies share, only it waits for its turn.
VG_INLINE int autoreset(const Buffers& b, i64 i) {
  return VG_RESET_IN_ORDER && !VG_STEP_IN_ORDER ? kResetWaiting : start_episode(b, i);
}

VG_INLINE int after_step(const Buffers& b, i64 i, bool ended) {
  if (b.autoreset != kSameStep) {
    b.status[i] = ended ? kEnded : kRunning;
    return 0;
  }
  record_final(b, i, ended);
  return ended ? autoreset(b, i) : 0;
}

VG_INLINE int step_copy(const Buffers& b, i64 i) {
  if (b.status[i] == kEnded) {
    if (b.autoreset == kDisabled) return kResetNeeded;
    conclude_without_step(b, i);
    return autoreset(b, i);
  }
  Outcome outcome{};
  if (const int fault = env_step(b, i, outcome)) return fault;
  return after_step(b, i, conclude(b, i, outcome, ++b.elapsed[i]));
}

VG_INLINE int reset_copy(const Buffers& b, i64 i) {
  i64 seed = b.first_seed;
  seed = seed == kListedSeeds ? b.seeds[i] : seed == kNoSeed ? seed : seed + i;
  if (seed == kSkipped) {
    stand_still(b, i);
    return 0;
  }
  // Draws from a global generator use the copy's stream, even if the env never seeds it.
  if (b.first_stream != kNoSeed) generator(b, i).seed(seed == kNoSeed ? b.first_stream + i : seed);
  return start_episode(b, i, seed, b.has_options);
}

}  // namespace vg

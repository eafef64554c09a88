// What surrounds the env's own code: seeds, time limits and the three autoreset modes.
// A function that returns an int returns a fault code, or zero.

namespace vg {

template <class T> VG_INLINE void copy_row(T* to, const T* from, i64 size, i64 i) {
  for (i64 k = i * size; k < (i + 1) * size; ++k) to[k] = from[k];
}

template <class T> VG_INLINE void clear_row(T* to, i64 size, i64 i) {
  for (i64 k = i * size; k < (i + 1) * size; ++k) to[k] = 0;
}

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

// With same-step autoreset, sets the last step aside before the reset overwrites it.
VG_INLINE void record_final(const Buffers& b, i64 i, bool ended) {
  b.final_mask[i] = ended;
#define VG_RECORD(name, size)                              \
  if (ended) copy_row(b.final_##name, b.name, size, i);    \
  else clear_row(b.final_##name, size, i);
  VG_OBSERVATIONS(VG_RECORD) VG_INFOS(VG_RECORD)
#undef VG_RECORD
}

// A copy that does not move repeats its last observation and reports nothing.
VG_INLINE void stand_still(const Buffers& b, i64 i) {
#define VG_REPEAT(name, size) \
  if (b.name != b.last_##name) copy_row(b.name, b.last_##name, size, i);
  VG_OBSERVATIONS(VG_REPEAT)
#undef VG_REPEAT
#define VG_CLEAR(name, size) clear_row(b.name, size, i);
  VG_INFOS(VG_CLEAR)
#undef VG_CLEAR
}

VG_INLINE int start_episode(const Buffers& b, i64 i, i64 seed = kNoSeed, bool has_options = false) {
  b.elapsed[i] = 0;
  b.status[i] = kRunning;
  return env_reset(b, i, seed != kNoSeed, seed, has_options);
}

VG_INLINE int after_step(const Buffers& b, i64 i, bool ended) {
  if (b.autoreset != kSameStep) {
    b.status[i] = ended ? kEnded : kRunning;
    return 0;
  }
  record_final(b, i, ended);
  return ended ? start_episode(b, i) : 0;
}

VG_INLINE int step_copy(const Buffers& b, i64 i) {
  if (b.status[i] == kEnded) {
    if (b.autoreset == kDisabled) return kResetNeeded;
    conclude_without_step(b, i);
    return start_episode(b, i);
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

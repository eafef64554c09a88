// CUDA's entry points: one thread for each copy, and one launch for each step or reset.
// A large world of agents has a launch for each phase, with a thread for each agent.

namespace vg {

// The copy freezes. The first to do so leaves a record in pinned host memory, which the host
// reads without waiting; the code goes last, as it says that the rest is there.
VG_INLINE void freeze(const Buffers& b, i64 i, int code) {
  b.status[i] = kFrozen;
  if (atomicCAS(b.fault_claim, 0u, 1u) != 0) return;
  volatile i64* record = reinterpret_cast<i64*>(b.fault_record);
  record[1] = i;
  record[2] = b.elapsed[i];
  __threadfence_system();
  record[0] = code;
}

// Outputs that the caller owns may be overwritten, and a masked reset needs them again.
VG_INLINE void remember_row(const Buffers& b, i64 i, i64 agent) {
#define VG_REMEMBER(name, ...) \
  if (b.name != b.last_##name) VG_ROW(__VA_ARGS__).copy(b.last_##name, b.name);
  VG_OBSERVATIONS(VG_REMEMBER)
#undef VG_REMEMBER
}

VG_INLINE void remember_observation(const Buffers& b, i64 i) {
  for (i64 agent = 0; agent < kRows && !VG_STAGED; ++agent) remember_row(b, i, agent);
}

VG_INLINE bool is_refused(const Buffers& b, i64 i) {
  return b.status[i] == kRunning && !action_is_valid(b, i);
}

VG_INLINE void step_thread(const Buffers& b, i64 i, i64) {
  if (b.status[i] != kFrozen) {
    const int fault = !VG_STAGED && is_refused(b, i) ? kBadAction : step_copy(b, i);
    if (!fault) return remember_observation(b, i);
    freeze(b, i, fault);
  }
  stand_still(b, i);
  conclude_without_step(b, i);
  if (b.autoreset == kSameStep) record_final(b, i, false);
}

VG_INLINE void reset_thread(const Buffers& b, i64 i, i64) {
  if (const int fault = reset_copy(b, i)) freeze(b, i, fault);
  else remember_observation(b, i);
}

// In a large world, `env_step` is only the last stage of a step, and the others are launched
// before `vg_step`. `env_reset` is only the first of a reset, and the others are launched after.
using Stage = int (*)(const Buffers&, i64 i, i64 agent);

template <Stage kStage> VG_INLINE void step_stage(const Buffers& b, i64 i, i64 agent) {
  if (b.status[i] != kRunning) return;
  if (const int fault = kStage(b, i, agent)) freeze(b, i, fault);
}

template <Stage kStage> VG_INLINE void first_step_stage(const Buffers& b, i64 i, i64 agent) {
  if (is_refused(b, i)) freeze(b, i, kBadAction);
  step_stage<kStage>(b, i, agent);
}

template <Stage kStage> VG_INLINE void reset_stage(const Buffers& b, i64 i, i64 agent) {
  if (b.status[i] != kStarting) return;
  if (const int fault = kStage(b, i, agent)) freeze(b, i, fault);
}

template <Stage kStage> VG_INLINE void last_reset_stage(const Buffers& b, i64 i, i64 agent) {
  reset_stage<kStage>(b, i, agent);
  if (b.status[i] == kStarting) b.status[i] = kRunning;
}

VG_INLINE void finish_row(const Buffers& b, i64 i, i64 agent) {
  if (b.status[i] == kFrozen) repeat_row(b, i, agent);
  else remember_row(b, i, agent);
}

template <Stage kQuery> VG_INLINE void query_thread(const Buffers& b, i64 i, i64 agent) {
  if (const int fault = kQuery(b, i, agent)) freeze(b, i, fault);
}

// Every result is an allocation of its own. Told so, the compiler stores up to 16 bytes of a
// row at once. It is done in place, as a copy of `b` costs a dozen registers.
VG_INLINE void assume_aligned_results(Buffers& b) {
#define VG_ALIGN(name) b.name = decltype(b.name)(__builtin_assume_aligned(b.name, 16));
#define VG_ALIGN_INFO(name, ...) VG_ALIGN(name) VG_ALIGN(final_##name)
#define VG_ALIGN_OBSERVATION(name, ...) VG_ALIGN_INFO(name) VG_ALIGN(last_##name)
  VG_OBSERVATIONS(VG_ALIGN_OBSERVATION) VG_INFOS(VG_ALIGN_INFO)
#undef VG_ALIGN_OBSERVATION
#undef VG_ALIGN_INFO
#undef VG_ALIGN
}

// Whether a launch that was captured in a graph is still up to date. Either way the host is told.
VG_INLINE bool may_replay(const Buffers& b) {
  const bool is_retired = b.graph <= *b.retired_graph;
  if (thread_index() == 0) reinterpret_cast<volatile i64*>(b.graph_record)[is_retired] = 1;
  return !is_retired;
}

// Neighbouring threads have the same agent in neighbouring copies, which state is laid out for.
// Where there is room for the temporaries of only so many threads, each takes several turns.
#define VG_KERNEL(name, thread, agents)                                     \
  extern "C" __global__ void name(Buffers b) {                              \
    if (b.graph && !may_replay(b)) return;                                  \
    if (VG_HAS_TEMPORARIES && thread_index() >= b.threads) return;          \
    assume_aligned_results(b);                                              \
    for (i64 at = thread_index(); at < b.count * agents; at += b.threads) { \
      const i64 agent = agents == 1 ? 0 : at / b.count;                     \
      thread(b, at - agent * b.count, agent);                               \
      if (!VG_HAS_TEMPORARIES) break;                                       \
    }                                                                       \
  }

}  // namespace vg

// CUDA's entry points: one thread for each copy, one launch for each step or reset.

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
VG_INLINE void remember_observation(const Buffers& b, i64 i) {
#define VG_REMEMBER(name, size) \
  if (b.name != b.last_##name) copy_row(b.last_##name, b.name, size, i);
  VG_OBSERVATIONS(VG_REMEMBER)
#undef VG_REMEMBER
}

VG_INLINE void step_thread(const Buffers& b, i64 i) {
  if (b.status[i] != kFrozen) {
    const bool is_bad = b.status[i] == kRunning && !action_is_valid(b, i);
    const int fault = is_bad ? kBadAction : step_copy(b, i);
    if (!fault) return remember_observation(b, i);
    freeze(b, i, fault);
  }
  stand_still(b, i);
  conclude_without_step(b, i);
  if (b.autoreset == kSameStep) record_final(b, i, false);
}

VG_INLINE void reset_thread(const Buffers& b, i64 i) {
  if (const int fault = reset_copy(b, i)) freeze(b, i, fault);
  else remember_observation(b, i);
}

#define VG_PARAMETER(Type, name) Type name,
#define VG_VALUE(Type, name) name,
#define VG_KERNEL(name, thread)                                               \
  extern "C" __global__ void name(VG_ARGUMENTS(VG_PARAMETER) i64 block_size) { \
    const i64 i = blockIdx.x * block_size + threadIdx.x;                      \
    if (i < count) thread(Buffers{VG_ARGUMENTS(VG_VALUE)}, i);                \
  }

VG_KERNEL(vg_step, step_thread)
VG_KERNEL(vg_reset, reset_thread)

}  // namespace vg

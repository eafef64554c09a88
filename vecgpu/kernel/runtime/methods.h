// Entry points for the env's other methods. A fault only keeps one from saying that it has finished,
// and the host then puts back what it has written.

namespace vg {

#ifdef VG_CUDA
template <Stage kMethod> VG_INLINE void method_thread(const Buffers& b, i64 i, i64 agent) {
  kMethod(b, i, agent);
}
#else
template <int (*kMethod)(const Buffers, i64, i64)> static i64 run_method(const Buffers& b) {
  static i64 work_ns;
  const auto range = [](Job& job, i64 begin, i64 end) {
    for (i64 i = begin; i < end && !read(job.abandoned); ++i) {
      if (kMethod(job.buffers, i, 0)) write(job.abandoned, true);
    }
  };
  return run({b, range}, work_ns);
}

#define VG_METHOD(name) \
  VG_EXPORT vg::i64 vg_##name(vg::Buffers* b) { return vg::run_method<vg::env_##name>(*b); }
#endif

}  // namespace vg

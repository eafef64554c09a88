// PPO for an actor and a critic: acting, the losses' gradients, and Adam. torch_learner.py computes
// the same. The text before this defines the sizes, the constants of settings.py, and `Arguments`.

extern "C" {
VG_IMPORT float expf(float);
VG_IMPORT float logf(float);
VG_IMPORT double pow(double, double);
}

namespace vg {

using Actor = Layers<kInputs, VG_HIDDEN kOutputs>;
using Critic = Layers<kInputs, VG_HIDDEN 1>;

// The parameters are the actor's, its Gaussian's log deviations, and the critic's.
constexpr int kLogStdAt = Actor::size(), kCriticAt = kLogStdAt + kIsGaussian * padded(kOutputs);
constexpr int kParameters = kCriticAt + Critic::size();
constexpr int kChoices = sizeof kSizes / sizeof *kSizes;
constexpr float kInfinity = __builtin_inff();

enum Loss { kPolicyLoss, kValueLoss, kEntropy, kApproxKl, kClipFraction, kLosses };

// Normalises some of the rollout's rows into a tile, and runs a network on them.
template <class Network, class Rows>
static float* outputs_for(const Arguments& a, const float* weights, float* tile, Rows rows, int count) {
  const int whole = rounded_up(count, kBlockRows);
  for (int at = 0; at < whole; ++at) {
    const float* features = a.features + rows(at < count ? at : 0) * kInputs;
    for (int i = 0; i < kInputs; ++i) {
      const float x = (features[i] - a.mean[i]) * a.scale[i];
      tile[at * padded(kInputs) + i] = x > kMostDeviations ? kMostDeviations : x < -kMostDeviations ? -kMostDeviations : x;
    }
  }
  return Network::forward(weights, tile, whole);
}

VG_INLINE bool is_legal(const Arguments& a, i64 row, int output) { return !a.masks || a.masks[row * kOutputs + output]; }

// Turns one choice's logits into log probabilities, and gives the probabilities too.
VG_INLINE void log_softmax(const Arguments& a, i64 row, int begin, int end, float* logits, float* chances) {
  float most = -kInfinity, sum = 0;
  for (int o = begin; o < end; ++o) most = is_legal(a, row, o) && logits[o] > most ? logits[o] : most;
  for (int o = begin; o < end; ++o) sum += chances[o] = is_legal(a, row, o) ? expf(logits[o] - most) : 0;
  const float shift = most + logf(sum), share = 1 / sum;
  for (int o = begin; o < end; ++o) logits[o] -= shift, chances[o] *= share;
}

// Draws a row's sample, and returns its log probability. A Gaussian's lacks the constant.
VG_INLINE float sample(const Arguments& a, i64 row, float* outputs, const float* deviations) {
  const float* noise = a.noise + row * kOutputs;
  float log_probability = 0, chances[kOutputs];
  for (int choice = 0, begin = 0; choice < kChoices; begin += kSizes[choice++]) {
    if constexpr (kIsGaussian) {
      a.samples[row * kChoices + choice] = outputs[choice] + deviations[choice] * noise[choice];
      log_probability -= noise[choice] * noise[choice] / 2 + a.weights[kLogStdAt + choice];
    } else {
      int best = begin;
      float most = -kInfinity;
      for (int o = begin; o < begin + kSizes[choice]; ++o) {
        const float score = is_legal(a, row, o) ? outputs[o] + noise[o] : -kInfinity;
        best = score > most ? o : best, most = score > most ? score : most;
      }
      a.samples[row * kChoices + choice] = best - begin;
      log_softmax(a, row, begin, begin + kSizes[choice], outputs, chances);
      log_probability += outputs[best];
    }
  }
  return log_probability;
}

struct Deviations {
  float of[kOutputs];

  Deviations(const Arguments& a) {
    for (int o = 0; o < kOutputs * kIsGaussian; ++o) of[o] = expf(a.weights[kLogStdAt + o]);
  }
};

// The clipped objective's derivative by the log probability.
VG_INLINE float pull(const Arguments& a, i64 row, float log_probability, float* losses) {
  const float change = log_probability - a.log_probabilities[row], advantage = a.advantages[row];
  const float log_ratio = change < kMostLogRatio ? change : kMostLogRatio, ratio = expf(log_ratio);
  const float low = 1 - a.clip_range, high = 1 + a.clip_range;
  const float clipped = ratio < low ? low : ratio > high ? high : ratio;
  const bool is_free = ratio * advantage <= clipped * advantage;
  losses[kPolicyLoss] -= (is_free ? ratio : clipped) * advantage;
  losses[kApproxKl] += ratio - 1 - log_ratio;
  losses[kClipFraction] += clipped != ratio;
  return is_free & (change < kMostLogRatio) ? -ratio * advantage : 0;
}

// Replaces a row's outputs by the loss's gradient.
VG_INLINE void actor_loss(const Arguments& a, i64 row, float* outputs, const float* deviations,
                          float* gradient, float* losses) {
  const auto* samples = a.samples + row * kChoices;
  float log_probability = 0, chances[kOutputs];
  if constexpr (kIsGaussian) {
    for (int o = 0; o < kOutputs; ++o) {
      const float z = outputs[o] = (samples[o] - outputs[o]) / deviations[o];
      log_probability -= z * z / 2 + a.weights[kLogStdAt + o];
      losses[kEntropy] += a.weights[kLogStdAt + o] + kUnitGaussianEntropy;
    }
    const float slope = pull(a, row, log_probability, losses);
    for (int o = 0; o < kOutputs; ++o) {
      gradient[kLogStdAt + o] += slope * (outputs[o] * outputs[o] - 1) - a.ent_coef;
      outputs[o] *= slope / deviations[o];
    }
  } else {
    for (int choice = 0, begin = 0; choice < kChoices; begin += kSizes[choice++]) {
      log_softmax(a, row, begin, begin + kSizes[choice], outputs, chances);
      log_probability += outputs[begin + int(samples[choice])];
    }
    const float slope = pull(a, row, log_probability, losses);
    for (int choice = 0, begin = 0; choice < kChoices; begin += kSizes[choice++]) {
      float entropy = 0;
      for (int o = begin; o < begin + kSizes[choice]; ++o) entropy -= chances[o] * outputs[o];
      for (int o = begin; o < begin + kSizes[choice]; ++o) {
        const float is_chosen = o == begin + samples[choice];
        outputs[o] = slope * (is_chosen - chances[o]) + a.ent_coef * chances[o] * (outputs[o] + entropy);
      }
      losses[kEntropy] += entropy;
    }
  }
}

// Sums one network's gradient over one shard of the minibatch, into that shard's own buffer.
// The shards do not depend on the number of threads, and so neither does the rounding.
template <bool kIsActor> static void add_up(const Arguments& a, i64 shard, float* tile) {
  constexpr int kFirst = kIsActor ? 0 : kCriticAt, kEnd = kIsActor ? kCriticAt : kParameters;
  constexpr int kRow = kIsActor ? padded(kOutputs) : kLanes;
  using Network = Layers<kInputs, VG_HIDDEN kIsActor ? kOutputs : 1>;
  float *gradient = a.gradients + shard * kParameters, losses[kLosses] = {};
  const Deviations deviations(a);
  __builtin_memset(gradient + kFirst, 0, 4 * (kEnd - kFirst));
  const i64 end = a.count * (shard + 1) / a.shards;
  for (i64 first = a.count * shard / a.shards; first < end; first += kTile) {
    const int count = end - first < kTile ? end - first : kTile, whole = rounded_up(count, kBlockRows);
    const i64* rows = a.rows + first;
    float* outputs = outputs_for<Network>(a, a.weights + kFirst, tile, [=](int at) { return rows[at]; }, count);
    for (int at = 0; at < count; ++at) {
      if constexpr (kIsActor) {
        actor_loss(a, rows[at], outputs + at * kRow, deviations.of, gradient, losses);
      } else {
        const float error = outputs[at * kRow] - a.targets[rows[at]];
        losses[kValueLoss] += error * error / 2;
        outputs[at * kRow] = a.vf_coef * error;
      }
    }
    __builtin_memset(outputs + count * kRow, 0, 4 * (whole - count) * kRow);
    Network::backward(a.transposed + !kIsActor * a.transposed_size, gradient + kFirst, tile, whole);
  }
  for (int at = 0; at < kLosses; ++at) a.losses[(2 * shard + kIsActor) * kLosses + at] += losses[at] / a.count;
}

static void gradient_task(const Arguments& a, i64 task, float* tile) {
  task % 2 ? add_up<false>(a, task / 2, tile) : add_up<true>(a, task / 2, tile);
}

// Runs a network on the rows from `row` to `end` that are wanted, and hands each its outputs.
template <class Network, int kRow, class Wanted, class Use>
VG_INLINE void for_rows(const Arguments& a, const float* weights, float* tile, i64 row, i64 end, Wanted is_wanted, Use use) {
  while (row < end) {
    i64 rows[kTile];
    int count = 0;
    for (; row < end && count < kTile; ++row) rows[count] = row, count += !a.has_agents || is_wanted(row);
    if (!count) return;
    float* outputs = outputs_for<Network>(a, weights, tile, [&](int at) { return rows[at]; }, count);
    for (int at = 0; at < count; ++at) use(rows[at], outputs + at * kRow);
  }
}

static void value_task(const Arguments& a, i64 task, float* tile) {
  const i64 count = (a.rollout_steps + 1) * a.num_envs, tasks = 2 * a.shards;
  for_rows<Critic, kLanes>(
      a, a.weights + kCriticAt, tile, count * task / tasks, count * (task + 1) / tasks,
      [&](i64 row) { return !a.idle[row] || a.truncated[row]; }, [&](i64 row, float* value) { a.values[row] = *value; });
}

// Tasks are numbered on from one round to the next, and any thread takes the next that is offered.
static bool take_task(Arguments& a, i64 thread) {
  i64 task = __atomic_load_n(&a.taken, __ATOMIC_ACQUIRE);
  if (task >= __atomic_load_n(&a.offered, __ATOMIC_ACQUIRE)) return false;
  if (__atomic_compare_exchange_n(&a.taken, &task, task + 1, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
    (a.count ? gradient_task : value_task)(a, task % (2 * a.shards), a.tiles + thread * a.tile_size);
    __atomic_fetch_add(&a.finished, 1, __ATOMIC_RELEASE);
  }
  return true;
}

// One round: the gradients for `count` of `rows`, or with none, the values of the whole rollout.
static void run_tasks(Arguments& a, i64 count) {
  a.count = count;
  const i64 end = __atomic_add_fetch(&a.offered, 2 * a.shards, __ATOMIC_RELEASE);
  // On a busy core a yield loses milliseconds, and the last task usually ends far sooner.
  constexpr i64 kSpinsBeforeYielding = 200000;
  for (i64 spins = 0; __atomic_load_n(&a.finished, __ATOMIC_ACQUIRE) < end;) {
    if (!take_task(a, 0) && ++spins > kSpinsBeforeYielding) yield();
  }
}

// Leaves the mean gradient, clipped, in the first shard's buffer.
static void adam_step(Arguments& a, i64 count) {
  float *__restrict__ gradient = a.gradients, *__restrict__ weights = a.weights;
  float *__restrict__ first = a.moments, *__restrict__ second = a.moments + kParameters;
  Vector squares = {};
  for (int at = 0; at < kParameters; at += kLanes) {
    Vector sum = {};
    for (i64 shard = 0; shard < a.shards; ++shard) sum += vector_at(gradient + shard * kParameters + at);
    vector_at(gradient + at) = sum *= 1.0f / count;
    squares += sum * sum;
  }
  float square = 0;
  for (int lane = 0; lane < kLanes; ++lane) square += squares[lane];
  const float excess = (__builtin_sqrtf(square) + 1e-6f) / a.max_grad_norm, factor = excess < 1 ? 1 : 1 / excess;
  const double step = ++*a.adam_steps;
  const float rate = a.learning_rate / (1 - pow(kBeta1, step)), unbias = 1 / (1 - pow(kBeta2, step));
  for (int at = 0; at < kParameters; ++at) {
    const float g = gradient[at] *= factor;
    // A moment that decays is cut off before it is denormal, which would be very slow.
    const float mean = first[at] + float(1 - kBeta1) * (g - first[at]);
    const float power = second[at] + float(1 - kBeta2) * (g * g - second[at]);
    first[at] = __builtin_fabsf(mean) < 1e-30f ? 0 : mean;
    second[at] = power < 1e-30f ? 0 : power;
    weights[at] -= rate * mean / (__builtin_sqrtf(power * unbias) + float(kAdamEpsilon));
  }
}

}  // namespace vg

VG_EXPORT int vg_lanes() { return vg::kLanes; }
VG_EXPORT int vg_tile_rows() { return vg::kTile; }

VG_EXPORT void vg_act(const vg::Arguments& a, int step) {
  using namespace vg;
  const Deviations deviations(a);
  for_rows<Actor, padded(kOutputs)>(
      a, a.weights, a.tiles, step * a.num_envs, (step + 1) * a.num_envs, [&](i64 row) { return !a.idle[row]; },
      [&](i64 row, float* outputs) { a.log_probabilities[row] = sample(a, row, outputs, deviations.of); });
}

VG_EXPORT void vg_values(vg::Arguments& a) { vg::run_tasks(a, 0); }

VG_EXPORT void vg_update(vg::Arguments& a) {
  using namespace vg;
  const i64 size = a.rollout_steps * a.num_envs;
  for (i64 at = 0; at < a.epochs * a.minibatches; ++at) {
    i64 count = 0;
    for (i64 place = at * size / a.minibatches; place < (at + 1) * size / a.minibatches; ++place) {
      a.rows[count] = a.order[place];
      count += !a.unused[a.order[place]];
    }
    if (!count) {  // no move
      __builtin_memset(a.gradients, 0, 4 * a.shards * kParameters);
      adam_step(a, 1);
      continue;
    }
    Actor::transpose(a.weights, a.transposed);
    Critic::transpose(a.weights + kCriticAt, a.transposed + a.transposed_size);
    run_tasks(a, count);
    adam_step(a, count);
  }
}

// What the other threads run, for as long as the caller wants them.
VG_EXPORT void vg_help(vg::Arguments& a, int thread) {
  while (__atomic_load_n(&a.wants_help, __ATOMIC_RELAXED)) {
    if (!vg::take_task(a, thread)) vg::yield();
  }
}

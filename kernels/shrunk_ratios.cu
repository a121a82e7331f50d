// observed / expected, drawn towards 1 by a gamma prior that is fitted to each row. A warp takes a row.
// Threads per item: 32

extern "C" __global__ void shrunk_ratios(const float* __restrict__ observed, const float* __restrict__ expected,
                                         const float* __restrict__ noise, const float* freedom,
                                         const float* least_priors, Count n_rows, Count width, double margin,
                                         double significance, double half_weight, double boldness, double errors,
                                         float* out, float* priors) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const int lane = threadIdx.x % WARP;
  const float scatter = float(margin) * freedom[i];
  float excess = 0, signal = 0, chance = 0;
  for (Count at = i * width + lane; at < (i + 1) * width; at += WARP) {
    if (!(expected[at] > 0)) continue;
    const float seen = observed[at] / noise[at], due = expected[at] / noise[at];
    const float padded = due + float(half_weight), weight = 1 / (padded * padded);
    excess += fminf(((seen - due) * (seen - due) - scatter * due) * weight, 1.0f);
    signal += due * due * weight;
    chance += (2 * due + 1) * due * weight * weight;
  }
  for (int step = WARP / 2; step; step /= 2) {
    excess += __shfl_sync(ALL_LANES, excess, lane ^ step);
    signal += __shfl_sync(ALL_LANES, signal, lane ^ step);
    chance += __shfl_sync(ALL_LANES, chance, lane ^ step);
  }
  const bool real = excess > float(significance) * scatter * sqrtf(chance);
  const float fitted = real ? float(boldness) * excess / (signal + 1e-20f) : 0;
  const float variance = fminf(fmaxf(fitted, least_priors[i]), 1.0f);
  if (lane == 0) priors[i] = variance;
  for (Count at = i * width + lane; at < (i + 1) * width; at += WARP) {
    const float seen = observed[at] / noise[at], due = expected[at] / noise[at];
    // A count's square root has a standard error of a half.
    const float own = fabsf(sqrtf(seen) - sqrtf(due)) > 0.5f * float(errors) ? 1 : variance;
    out[at] = expected[at] > 0 ? (seen * own + 1) / (due * own + 1) : 1;
  }
}

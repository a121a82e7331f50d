// Steps, less their part that closes gaps within a cloud; see backends/clouds.py. A thread takes a point.
// Threads per item: 1

extern "C" __global__ void held_apart(Count n_clouds, Count n, Count width, const float* __restrict__ points,
                                      const float* __restrict__ steps, const float* __restrict__ springs, float* out) {
  const Count i = thread_number();
  if (i >= n_clouds * n) return;
  for (Count d = 0; d < width; d++) out[i * width + d] = steps[i * width + d];
  for (Count j = i / n * n; j < (i / n + 1) * n; j++) {
    const auto gap = [&](const float* values, Count d) { return values[i * width + d] - values[j * width + d]; };
    float closing = 0;
    for (Count d = 0; d < width; d++) closing = fmaf(gap(points, d), gap(steps, d), closing);
    const float push = springs[i * n + j % n] * closing;
    for (Count d = 0; d < width && closing < 0; d++) out[i * width + d] -= push * gap(points, d);
  }
}

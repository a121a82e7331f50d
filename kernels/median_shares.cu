// Weiszfeld's iteration towards the weighted geometric median of each cloud. A warp takes a cloud.
// `means` is room for one point of each cloud.
// Threads per item: 32

extern "C" __global__ void median_shares(Count n_clouds, Count n, Count width, Count n_steps, double softening,
                                         const float* __restrict__ all_points, const float* __restrict__ all_weights,
                                         float* means, float* all_shares) {
  const Count cloud = thread_number() / WARP;
  if (cloud >= n_clouds) return;
  const int lane = threadIdx.x % WARP;
  const float *points = all_points + cloud * n * width, *weights = all_weights + cloud * n;
  float *mean = means + cloud * width, *shares = all_shares + cloud * n;
  for (Count i = lane; i < n; i += WARP) shares[i] = weights[i];
  for (Count step = 0;; step++) {
    __syncwarp();
    float total = 0;
    for (Count i = 0; i < n; i++) total += shares[i];
    __syncwarp();
    for (Count i = lane; i < n; i += WARP) shares[i] /= total;
    if (step == n_steps) return;
    __syncwarp();
    for (Count d = lane; d < width; d += WARP) {
      float sum = 0;
      for (Count i = 0; i < n; i++) sum = fmaf(shares[i], points[i * width + d], sum);
      mean[d] = sum;
    }
    __syncwarp();
    for (Count i = lane; i < n; i += WARP) {
      float square = float(softening);
      for (Count d = 0; d < width; d++) square = fmaf(points[i * width + d] - mean[d], points[i * width + d] - mean[d], square);
      shares[i] = weights[i] / sqrtf(square);
    }
  }
}

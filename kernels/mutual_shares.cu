// Soft mutual nearest neighbours of each cloud's rows and columns; see backends/clouds.py. A warp takes a cloud.
// `least` is room for one value for each column of each cloud.
// Threads per item: 32

extern "C" __global__ void mutual_shares(Count n_clouds, Count n_rows, Count n_columns, double softness, double lowest,
                                         const float* __restrict__ squares, const float* __restrict__ noise,
                                         const float* __restrict__ votes, float* least, float* shares, float* sums) {
  const Count cloud = thread_number() / WARP;
  if (cloud >= n_clouds) return;
  const int lane = threadIdx.x % WARP;
  const Count first = cloud * n_rows * n_columns;
  float* of_columns = least + cloud * n_columns;
  for (Count j = lane; j < n_columns; j += WARP) {
    float low = 1e30f;
    for (Count at = first + j; at < first + n_rows * n_columns; at += n_columns) low = fminf(low, squares[at] - noise[at]);
    of_columns[j] = low;
  }
  __syncwarp();
  for (Count i = lane; i < n_rows; i += WARP) {
    const Count row = first + i * n_columns;
    float low = 1e30f, total = 1e-20f;
    for (Count at = row; at < row + n_columns; at++) low = fminf(low, squares[at] - noise[at]);
    for (Count at = row; at < row + n_columns; at++) {
      const float excess = fminf(low + of_columns[at - row] - 2 * (squares[at] - noise[at]), 0.0f);
      total += shares[at] = votes[at] * expf(fmaxf(excess / float(softness), float(lowest)));
    }
    for (Count at = row; at < row + n_columns; at++) shares[at] /= total;
    sums[cloud * n_rows + i] = fminf(total, 1.0f);
  }
}

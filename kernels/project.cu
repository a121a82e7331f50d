// block @ loadings. A warp takes a row, and each lane two outputs at a time.
// Terms are added in stored order, so the bits depend on neither the block's format nor its height.
// Threads per item: 32

extern "C" __global__ void project(BLOCK, Count n_rows, const float* __restrict__ loadings, Count n_out,
                                   float* __restrict__ out) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const Row row(columns, starts, width, i);
  for (Count left = threadIdx.x % WARP; left < n_out; left += 2 * WARP) {
    const Count right = left + WARP < n_out ? left + WARP : left;
    float left_sum = 0, right_sum = 0;
#pragma unroll 4
    for (Count at = row.begin; at < row.end; at++) {
      const float value = values[at];
      const float* loading = loadings + row.column(at) * n_out;
      if (value == 0) continue;
      left_sum = fmaf(value, loading[left], left_sum);
      right_sum = fmaf(value, loading[right], right_sum);
    }
    out[i * n_out + left] = left_sum;
    out[i * n_out + right] = right_sum;
  }
}

// block + weights @ vectors, dense. A warp takes a row. With null weight_starts, it only fills in the zeros.
// Threads per item: 32

extern "C" __global__ void apply(BLOCK, Count n_rows, const float* __restrict__ weights,
                                 const int* __restrict__ clusters, const int* weight_starts,
                                 const float* __restrict__ vectors, float* out) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const int lane = threadIdx.x % WARP;
  const Row row(columns, starts, width, i);
  const int first = weight_starts ? weight_starts[i] : 0, last = weight_starts ? weight_starts[i + 1] : 0;
  float* target = out + i * width;
  for (Count column = lane; column < width; column += WARP) {
    float shift = 0;
    for (int w = first; w < last; w++) shift = fmaf(weights[w], vectors[clusters[w] * width + column], shift);
    target[column] = starts ? shift : shift + values[row.begin + column];
  }
  if (!starts) return;
  __syncwarp();  // other lanes wrote the columns that this one now adds to
  for (Count at = row.begin + lane; at < row.end; at += WARP) target[columns[at]] += values[at];
}

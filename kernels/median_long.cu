// Column medians of the listed segments, by radix selection: each pass over the rows settles one byte of the answer.
// A thread block takes 32 columns of a segment. A lane keeps to one column, and the warps share out the rows.
// Threads per item: 512

constexpr int DIGITS = 256;

extern "C" __global__ void median_long(const float* __restrict__ values, Count width, const int* offsets,
                                       const int* segments, float* out) {
  __shared__ int counts[DIGITS][WARP];
  __shared__ unsigned lower[WARP], upper[WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, n_warps = blockDim.x / WARP;
  const Count n_strips = (width + WARP - 1) / WARP, segment = segments[blockIdx.x / n_strips];
  const Count column = blockIdx.x % n_strips * WARP + lane, first = offsets[segment];
  const int n = column < width ? offsets[segment + 1] - first : 0;
  const auto key_at = [&](Count i) { return sort_key(values[(first + i) * width + column]); };

  unsigned known = 0;
  int rank = (n - 1) / 2, n_alike = 0;  // among the keys that begin as the answer does; kept by warp 0
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int digit = warp; digit < DIGITS; digit += n_warps) counts[digit][lane] = 0;
    __syncthreads();
    const unsigned settled = ~0xffu << shift;
#pragma unroll 4
    for (Count i = warp; i < n; i += n_warps) {
      const unsigned key = key_at(i);
      if ((key & settled) == known) atomicAdd(&counts[key >> shift & 0xff][lane], 1);
    }
    __syncthreads();
    if (warp == 0) {
      unsigned digit = 0;
      while (digit < DIGITS - 1 && rank >= counts[digit][lane]) rank -= counts[digit++][lane];
      n_alike = counts[digit][lane];
      lower[lane] = known | digit << shift;
      upper[lane] = ~0u;
    }
    __syncthreads();
    known = lower[lane];
  }

  unsigned next = ~0u;
  if (n % 2 == 0) {
#pragma unroll 4
    for (Count i = warp; i < n; i += n_warps) {
      const unsigned key = key_at(i);
      if (key > known) next = lesser(next, key);
    }
  }
  atomicMin(&upper[lane], next);
  __syncthreads();
  if (warp == 0 && column < width) {
    const bool one_middle = n % 2 || rank + 1 < n_alike;
    out[segment * width + column] = 0.5f * (from_sort_key(known) + from_sort_key(one_middle ? known : upper[lane]));
  }
}

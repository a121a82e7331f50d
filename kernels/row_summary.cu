// What input checks need to know of each row. A warp takes a row.
// Threads per item: 32

constexpr float RESIDUE = 1e-5f;  // what rounding may leave of a zero

__device__ inline unsigned column_hash(Count column) {
  const unsigned mixed = unsigned(column + 1) * 0x9E3779B1u;
  return (mixed ^ (mixed >> 15)) * 0x85EBCA6Bu;
}

extern "C" __global__ void row_summary(BLOCK, Count n_rows, double* total, bool* negative, float* maximum,
                                       bool* fractional, unsigned* pattern) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const int lane = threadIdx.x % WARP;
  const Row row(columns, starts, width, i);
  double sum = 0;
  float top = 0;
  unsigned hashed = 0;
  bool any_negative = false, any_fraction = false;
  for (Count at = row.begin + lane; at < row.end; at += WARP) {
    const float value = values[at];
    sum += value;
    top = fmaxf(top, value);
    any_negative |= value < -RESIDUE;
    any_fraction |= value != floorf(value);
    if (value > 0) hashed += column_hash(row.column(at));
  }
  for (int step = WARP / 2; step; step /= 2) {
    sum += __shfl_down_sync(ALL_LANES, sum, step);
    top = fmaxf(top, __shfl_down_sync(ALL_LANES, top, step));
    hashed += __shfl_down_sync(ALL_LANES, hashed, step);
  }
  any_negative = __ballot_sync(ALL_LANES, any_negative);
  any_fraction = __ballot_sync(ALL_LANES, any_fraction);
  if (lane) return;
  total[i] = sum;
  negative[i] = any_negative;
  maximum[i] = top;
  fractional[i] = any_fraction;
  pattern[i] = hashed;
}

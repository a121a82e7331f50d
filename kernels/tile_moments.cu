// Adds to the column sums and sums of squares of each tile: a run of `rows` that share a group.
// A thread block takes a tile, one row at a time. moments is tiles x 2 x width. ceiling may be null.
// Threads per item: 256

extern "C" __global__ void tile_moments(BLOCK, const int* rows, const int* tile_starts, const int* tile_groups,
                                        const float* __restrict__ ceiling, double* moments) {
  const Count tile = blockIdx.x;
  const float* caps = ceiling ? ceiling + tile_groups[tile] * width : nullptr;
  double *sums = moments + 2 * tile * width, *squares = sums + width;
  for (int i = tile_starts[tile]; i < tile_starts[tile + 1]; i++) {
    const Row row(columns, starts, width, rows[i]);
    for (Count at = row.begin + threadIdx.x; at < row.end; at += blockDim.x) {
      const Count column = row.column(at);
      const double value = caps ? fminf(values[at], caps[column]) : values[at];
      if (value == 0) continue;
      sums[column] += value;
      squares[column] += value * value;
    }
    __syncthreads();  // in the next row, another thread may hold the same column
  }
}

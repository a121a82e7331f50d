// Squared distances of all queries to all references. 256 threads take a tile of 64 x 64, and each thread 4 x 4.
// Differences are squared as they are: the expanded square, which a matrix product would give, rounds badly.
// Threads per item: 256

constexpr int TILE = 64, SIDE = 16, EACH = TILE / SIDE;
constexpr int PITCH = TILE + 2;  // a warp stores 16 dimensions of 2 points, and so hits 32 different banks

extern "C" __global__ void distances(const float* __restrict__ queries, const float* __restrict__ references,
                                     Count n_queries, Count n_references, Count width, float* squares) {
  __shared__ float query_tile[SIDE][PITCH], reference_tile[SIDE][PITCH];
  const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
  const Count tiles_across = (n_references + TILE - 1) / TILE;
  const Count top = blockIdx.x / tiles_across * TILE, left = blockIdx.x % tiles_across * TILE;
  float sums[EACH][EACH] = {};
  for (Count first = 0; first < width; first += SIDE) {
    const int depth = lesser<Count>(SIDE, width - first);
    for (int p = y; p < TILE && x < depth; p += SIDE) {
      query_tile[x][p] = top + p < n_queries ? queries[(top + p) * width + first + x] : 0;
      reference_tile[x][p] = left + p < n_references ? references[(left + p) * width + first + x] : 0;
    }
    __syncthreads();
    for (int d = 0; d < depth; d++) {
#pragma unroll
      for (int i = 0; i < EACH; i++) {
#pragma unroll
        for (int j = 0; j < EACH; j++) {
          const float gap = query_tile[d][y + SIDE * i] - reference_tile[d][x + SIDE * j];
          sums[i][j] = fmaf(gap, gap, sums[i][j]);
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < EACH; i++) {
#pragma unroll
    for (int j = 0; j < EACH; j++) {
      const Count query = top + y + SIDE * i, reference = left + x + SIDE * j;
      if (query < n_queries && reference < n_references) squares[query * n_references + reference] = sums[i][j];
    }
  }
}

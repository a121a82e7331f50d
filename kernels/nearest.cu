// Each query's k nearest references, in order, with ties going to the lower reference. No distance is stored.
// A thread block takes a tile of 128 queries, and a thread one query. Each row of `tiles` says where a tile's queries
// start and end, and where their references do; with null tiles, every query sees every reference. own, if given, is
// left out. Places that no reference fills get row -1 and an infinite length.
// Differences are squared as they are: the expanded square, which a matrix product would give, rounds badly.
// Threads per item: 128

constexpr int HEIGHT = 128, BATCH = 32, DEPTH = 64;

extern "C" __global__ void nearest(const float* __restrict__ queries, const float* __restrict__ references, Count width,
                                   const int* tiles, Count n_queries, Count n_references, const int* own, Count k,
                                   int* rows, float* lengths) {
  __shared__ float query_tile[DEPTH][HEIGHT + 1];  // a warp stores 32 dimensions of a point in 32 different banks
  __shared__ float reference_tile[BATCH][DEPTH];
  const int* tile = tiles ? tiles + 4 * Count(blockIdx.x) : nullptr;
  const Count top = tile ? tile[0] : Count(blockIdx.x) * HEIGHT;
  const Count bottom = tile ? tile[1] : lesser(top + HEIGHT, n_queries);
  const Count first = tile ? tile[2] : 0, last = tile ? tile[3] : n_references;
  const Count query = top + threadIdx.x, at = query * k;
  const bool active = query < bottom;
  const int left_out = active && own ? own[query] : -1;
  Count n_found = 0;
  float limit = 0;

  for (Count left = first; left < last; left += BATCH) {
    float sums[BATCH] = {};
    for (Count done = 0; done < width; done += DEPTH) {
      const int depth = lesser<Count>(DEPTH, width - done);
      __syncthreads();
      if (left == first || width > DEPTH)
        for (int i = threadIdx.x; i < int(bottom - top) * depth; i += HEIGHT)
          query_tile[i % depth][i / depth] = queries[(top + i / depth) * width + done + i % depth];
      for (int i = threadIdx.x; i < BATCH * depth; i += HEIGHT)
        reference_tile[i / depth][i % depth] = references[lesser(left + i / depth, last - 1) * width + done + i % depth];
      __syncthreads();
      for (int d = 0; d < depth && active; d++) {
        const float value = query_tile[d][threadIdx.x];
#pragma unroll
        for (int j = 0; j < BATCH; j++) {
          const float gap = value - reference_tile[j][d];
          sums[j] = fmaf(gap, gap, sums[j]);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < BATCH; j++) {
      if (!active || left + j >= last || left + j == left_out || (n_found == k && !(sums[j] < limit))) continue;
      Count place = at + (n_found < k ? n_found++ : k - 1);
      for (; place > at && sums[j] < lengths[place - 1]; place--) {
        lengths[place] = lengths[place - 1];
        rows[place] = rows[place - 1];
      }
      lengths[place] = sums[j];
      rows[place] = int(left + j);
      limit = lengths[at + n_found - 1];
    }
  }
  for (Count place = 0; place < k && active; place++) {
    lengths[at + place] = place < n_found ? sqrtf(lengths[at + place]) : __uint_as_float(0x7f800000u);
    if (place >= n_found) rows[at + place] = -1;
  }
}

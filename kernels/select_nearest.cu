// The k smallest of each row of n squared distances, in order, with ties going to the lower reference.
// A thread block takes a row. Null candidates mean references 0 to n - 1. own, if given, is left out.
//
// The k-th smallest of the minima of 2k strided groups bounds the k-th smallest of the row, and usually closely.
// So one pass finds that bound, a second collects what is below it, and those few are ranked by counting.
// Threads per item: 128

using Key = unsigned long long;  // the distance, then the reference: no two are equal

constexpr Key NO_KEY = ~0ull;
constexpr int CAPACITY = 2048, PAGE = CAPACITY / 2;

__device__ inline int rank_among(const Key* keys, int n, Key key) {
  int rank = 0;
  for (int i = 0; i < n; i++) rank += keys[i] < key;
  return rank;
}

extern "C" __global__ void select_nearest(const float* __restrict__ squares, const int* __restrict__ candidates,
                                          const int* own, Count n, Count k, int* nearest, float* lengths) {
  __shared__ Key kept[CAPACITY], bound;
  __shared__ int n_below;
  const Count row = blockIdx.x;
  const int left_out = own ? own[row] : -1, n_threads = blockDim.x;
  Key lowest = 0;
  const auto key_at = [&](Count j) {
    const int reference = candidates ? candidates[row * n + j] : int(j);
    const Key key = Key(__float_as_uint(squares[row * n + j])) << 32 | unsigned(reference);
    return reference == left_out || key < lowest ? NO_KEY : key;
  };

  for (Count done = 0; done < k; done += PAGE) {
    const int wanted = lesser<Count>(PAGE, k - done);
    int n_kept = (2 * wanted + n_threads - 1) / n_threads * n_threads;
    for (int group = threadIdx.x; group < n_kept; group += n_threads) {
      Key minimum = NO_KEY - 1 - group;  // empty groups differ too
#pragma unroll 4
      for (Count j = group; j < n; j += n_kept) minimum = lesser(minimum, key_at(j));
      kept[group] = minimum;
    }
    // If too many are below the bound, those that fitted give a tighter one.
    for (bool overflow = true; overflow;) {
      __syncthreads();
      for (int i = threadIdx.x; i < n_kept; i += n_threads)
        if (rank_among(kept, n_kept, kept[i]) == wanted - 1) bound = kept[i];
      if (threadIdx.x == 0) n_below = 0;
      __syncthreads();
      const Key limit = bound;
#pragma unroll 4
      for (Count j = threadIdx.x; j < n; j += n_threads) {
        const Key key = key_at(j);
        if (key > limit) continue;
        const int slot = atomicAdd(&n_below, 1);
        if (slot < CAPACITY) kept[slot] = key;
      }
      __syncthreads();
      overflow = n_below > CAPACITY;
      n_kept = overflow ? CAPACITY : n_below;
    }
    for (int i = threadIdx.x; i < n_kept; i += n_threads) {
      const int rank = rank_among(kept, n_kept, kept[i]);
      if (rank >= wanted) continue;
      nearest[row * k + done + rank] = int(kept[i] & 0xffffffffu);
      lengths[row * k + done + rank] = sqrtf(__uint_as_float(unsigned(kept[i] >> 32)));
      if (rank == wanted - 1) bound = kept[i];
    }
    __syncthreads();
    lowest = bound + 1;
  }
}

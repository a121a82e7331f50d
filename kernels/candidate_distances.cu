// Squared distance of each query to each of its n candidates, with the same bits as `nearest` gives.
// A thread takes a candidate.
// Threads per item: 1

extern "C" __global__ void candidate_distances(const float* __restrict__ queries, const float* __restrict__ references,
                                               const int* candidates, Count n_queries, Count n, Count width,
                                               float* squares) {
  const Count at = thread_number();
  if (at >= n_queries * n) return;
  const float *query = queries + at / n * width, *reference = references + candidates[at] * width;
  float sum = 0;
  for (Count d = 0; d < width; d++) {
    const float gap = query[d] - reference[d];
    sum = fmaf(gap, gap, sum);
  }
  squares[at] = sum;
}

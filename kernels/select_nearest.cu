// The k nearest of each query's n candidates, in order, with ties going to the lower reference. own, if given, is
// left out. A thread takes a candidate, and counts those that come before it.
// Threads per item: 1

extern "C" __global__ void select_nearest(const float* __restrict__ squares, const int* __restrict__ candidates,
                                          const int* own, Count n_queries, Count n, Count k, int* rows, float* lengths) {
  const Count at = thread_number();
  if (at >= n_queries * n) return;
  const Count query = at / n;
  const int left_out = own ? own[query] : -1;
  if (candidates[at] == left_out) return;
  Count place = 0;
  for (Count other = query * n; other < (query + 1) * n; other++) {
    const bool is_tie = squares[other] == squares[at];
    place += candidates[other] != left_out && (is_tie ? candidates[other] < candidates[at] : squares[other] < squares[at]);
  }
  if (place >= k) return;
  rows[query * k + place] = candidates[at];
  lengths[query * k + place] = sqrtf(squares[at]);
}

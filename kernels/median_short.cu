// Column medians of the segments with at most `longest` rows, by counting each value's rank.
// A thread takes one entry of out: segments x width.
// Threads per item: 1

extern "C" __global__ void median_short(const float* __restrict__ values, Count width, const int* offsets,
                                        Count n_segments, Count longest, float* out) {
  const Count at = thread_number();
  if (at >= n_segments * width) return;
  const int first = offsets[at / width], n = offsets[at / width + 1] - first;
  if (n > longest) return;
  const Count top = first * width + at % width;
  float lower = 0, upper = 0;
  for (int i = 0; i < n; i++) {
    const float value = values[top + i * width];
    int rank = 0;
    for (int j = 0; j < n; j++) {
      const float other = values[top + j * width];
      rank += other < value || (other == value && j < i);
    }
    if (rank == (n - 1) / 2) lower = value;
    if (rank == n / 2) upper = value;
  }
  out[at] = 0.5f * (lower + upper);
}

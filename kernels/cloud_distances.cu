// Squared distances of each cloud's points to its others. A thread takes one entry: clouds x points x others.
// Threads per item: 1

extern "C" __global__ void cloud_distances(const float* __restrict__ points, const float* __restrict__ others,
                                           Count n_clouds, Count n_points, Count n_others, Count width, float* squares) {
  const Count at = thread_number();
  if (at >= n_clouds * n_points * n_others) return;
  const Count point = at / n_others, other = point / n_points * n_others + at % n_others;
  float sum = 0;
  for (Count d = 0; d < width; d++) {
    const float gap = points[point * width + d] - others[other * width + d];
    sum = fmaf(gap, gap, sum);
  }
  squares[at] = sum;
}

// Adds up the tiles of each group from tile_moments. A thread takes one entry of out: 2 x groups x width.
// Threads per item: 1

extern "C" __global__ void group_moments(const double* __restrict__ moments, const int* first_tiles, Count n_groups,
                                         Count width, double* out) {
  const Count at = thread_number();
  if (at >= 2 * n_groups * width) return;
  const Count column = at % width, group = at / width % n_groups, power = at / width / n_groups;
  double sum = 0;
  for (Count tile = first_tiles[group]; tile < first_tiles[group + 1]; tile++)
    sum += moments[(2 * tile + power) * width + column];
  out[at] = sum;
}

// How many values each chosen row of a sparse block keeps. A warp takes a row.
// place holds each column's new number, or -1. Null rows or place mean all.
// Threads per item: 32

extern "C" __global__ void take_count(BLOCK, Count n_rows, const int* rows, const int* place, Count* counts) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const int lane = threadIdx.x % WARP;
  const Row row(columns, starts, width, rows ? rows[i] : i);
  Count kept = row.end - row.begin;
  if (place) {
    kept = 0;
    for (Count at = row.begin + lane; at < row.end; at += WARP) kept += place[columns[at]] >= 0;
    for (int step = WARP / 2; step; step /= 2) kept += __shfl_down_sync(ALL_LANES, kept, step);
  }
  if (lane == 0) counts[i] = kept;
}

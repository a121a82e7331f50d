// Copies the values that take_count counted, in their stored order. A warp takes a row.
// Threads per item: 32

extern "C" __global__ void take_copy(BLOCK, Count n_rows, const int* rows, const int* place, const Index* out_starts,
                                     float* out_values, Index* out_columns) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const int lane = threadIdx.x % WARP;
  const Row row(columns, starts, width, rows ? rows[i] : i);
  Count written = out_starts[i];
  for (Count first = row.begin; first < row.end; first += WARP) {
    const Count at = first + lane;
    const Index column = at >= row.end ? -1 : place ? place[columns[at]] : columns[at];
    const unsigned keepers = __ballot_sync(ALL_LANES, column >= 0);
    if (column >= 0) {
      const Count to = written + __popc(keepers & ((1u << lane) - 1));
      out_values[to] = values[at];
      out_columns[to] = column;
    }
    written += __popc(keepers);
  }
}

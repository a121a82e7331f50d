// A CSR matrix of groups x rows, from the order that sorts the rows by label. A thread takes a row and a group.
// Threads per item: 1

extern "C" __global__ void group_starts(const int* __restrict__ labels, const Count* __restrict__ order, Count n_rows,
                                        Count n_groups, float* ones, int* members, int* starts) {
  const Count i = thread_number();
  if (i < n_rows) {
    ones[i] = 1;
    members[i] = int(order[i]);
  }
  if (i > n_groups) return;
  Count low = 0, high = n_rows;
  while (low < high) {
    const Count middle = (low + high) / 2;
    if (labels[order[middle]] < i) low = middle + 1;
    else high = middle;
  }
  starts[i] = int(low);
}

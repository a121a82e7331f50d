// Adds groups @ block to out. A thread block takes a group, one member at a time.
// Threads per item: 128

extern "C" __global__ void grouped_sparse(BLOCK, const float* weights, const int* members, const int* group_starts,
                                          float* out) {
  const Count group = blockIdx.x;
  float* sums = out + group * width;
  for (int i = group_starts[group]; i < group_starts[group + 1]; i++) {
    const Row row(columns, starts, width, members[i]);
    const float weight = weights[i];
    for (Count at = row.begin + threadIdx.x; at < row.end; at += blockDim.x)
      sums[columns[at]] = fmaf(weight, values[at], sums[columns[at]]);
    __syncthreads();  // in the next member, another thread may hold the same column
  }
}

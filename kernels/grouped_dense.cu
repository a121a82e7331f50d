// groups @ values, added to out if `add` is set. A thread takes one entry of out: groups x width.
// Threads per item: 1

extern "C" __global__ void grouped_dense(const float* __restrict__ values, Count width,
                                         const float* __restrict__ weights, const int* __restrict__ members,
                                         const int* group_starts, Count n_groups, Count add, float* out) {
  const Count at = thread_number();
  if (at >= n_groups * width) return;
  const Count group = at / width, column = at % width;
  const int last = group_starts[group + 1];
  float sum = add ? out[at] : 0;
#pragma unroll 8
  for (int i = group_starts[group]; i < last; i++) sum = fmaf(weights[i], values[members[i] * width + column], sum);
  out[at] = sum;
}

// Projects each point on the tree edges at its cluster, and finds each edge's range. A thread takes a point.
// ranges starts as zeros. For each edge it gets the largest sort key and the complement of the smallest.
// Threads per item: 1

extern "C" __global__ void fuzzy_positions(const float* __restrict__ points, const float* __restrict__ centers,
                                           Count n_points, Count width, const int* labels, const int* edges,
                                           const int* edge_starts, const int* edge_at, const int* weight_starts,
                                           float* weights, unsigned* ranges) {
  const Count i = thread_number();
  if (i >= n_points) return;
  const float* point = points + i * width;
  int to = weight_starts[i] + 1;
  for (int slot = edge_starts[labels[i]]; slot < edge_starts[labels[i] + 1]; slot++) {
    const int edge = edge_at[slot];
    const float *tail = centers + edges[2 * edge] * width, *head = centers + edges[2 * edge + 1] * width;
    float along = 0;
    for (Count d = 0; d < width; d++) along = fmaf(point[d] - tail[d], head[d] - tail[d], along);
    weights[to++] = along;
    atomicMax(&ranges[2 * edge], sort_key(along));
    atomicMax(&ranges[2 * edge + 1], ~sort_key(along));
  }
}

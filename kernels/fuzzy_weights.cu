// Turns the positions from fuzzy_positions into memberships that sum to 1. A thread takes a point.
// Its first weight is for its own cluster, and one follows for each edge at that cluster.
// Threads per item: 1

extern "C" __global__ void fuzzy_weights(Count n_points, const int* labels, const int* edges, const int* edge_starts,
                                         const int* edge_at, const int* other_end, const int* weight_starts,
                                         const unsigned* ranges, double sharpness, float* weights, int* clusters) {
  const Count i = thread_number();
  if (i >= n_points) return;
  const int own = labels[i], first = weight_starts[i], degree = weight_starts[i + 1] - first - 1;
  float near = 0;
  for (int j = 0; j < degree; j++) {
    const int slot = edge_starts[own] + j, edge = edge_at[slot], at = first + 1 + j;
    const float high = from_sort_key(ranges[2 * edge]), low = from_sort_key(~ranges[2 * edge + 1]);
    const float position = high > low ? (weights[at] - low) / (high - low) : 0.5f;
    weights[at] = edges[2 * edge] == own ? position : 1 - position;
    clusters[at] = other_end[slot];
    near += 1 - weights[at];
  }
  weights[first] = degree ? near / degree : 1;
  clusters[first] = own;
  float total = 0;
  for (int at = first; at <= first + degree; at++) {
    weights[at] = powf(fmaxf(weights[at], 0.0f), float(sharpness));
    total += weights[at];
  }
  for (int at = first; at <= first + degree; at++) weights[at] /= total;
}

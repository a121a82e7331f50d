// Louvain clusters of each segment's graph of neighbours, step for step as in backends/cpu/louvain.py.
// Each move depends on the last, so a segment gets a warp of which one lane works, and all segments run at once.
// `room` holds 2k + 7 numbers for each row, and 8 more for each segment.
// Threads per item: 32

constexpr int MOST_SWEEPS = 8;
constexpr Count RESOLUTION_STEPS = 64;

struct Graph {
  int n, *starts, *ends, *labels, *block, *volume, *links, *met;
  Count resolution;

  // Moves a block of rows, which share a label, to the cluster that gains most. Whether that is another one.
  __device__ bool move(const int* members, int n_members) {
    const int own = labels[members[0]];
    int degree = 0, n_met = 0;
    for (int i = 0; i < n_members; i++) {
      const int row = members[i];
      degree += starts[row + 1] - starts[row];
      for (int at = starts[row]; at < starts[row + 1]; at++) {
        if (block[ends[at]] == block[row]) continue;
        const int label = met[n_met] = labels[ends[at]];
        n_met += links[label]++ == 0;
      }
    }
    volume[own] -= degree;
    const Count price = resolution * degree, worth = RESOLUTION_STEPS * starts[n];
    int best = own;
    Count best_gain = worth * links[own] - price * volume[own];
    for (int i = 0; i < n_met; i++) {
      const Count gain = worth * links[met[i]] - price * volume[met[i]];
      links[met[i]] = 0;
      if (gain > best_gain) best = met[i], best_gain = gain;
    }
    volume[best] += degree;
    for (int i = 0; i < n_members; i++) labels[members[i]] = best;
    return best != own;
  }
};

extern "C" __global__ void louvain(const int* __restrict__ neighbors, Count k, const int* offsets, Count n_segments,
                                   const int* resolutions, int* room, int* labels) {
  const Count segment = thread_number() / WARP;
  if (segment >= n_segments || threadIdx.x % WARP) return;
  const int first = offsets[segment], n = offsets[segment + 1] - first;
  const int* lists = neighbors + first * k;
  int *starts = room + first * (2 * k + 7) + 8 * segment, *block_starts = starts + n + 2, *members = block_starts + n + 2;
  int *block = members + n, *volume = block + n, *links = volume + n, *met = links + n, *ends = met + n + 1;
  Graph graph{n, starts, ends, labels + first, block, volume, links, met, resolutions[segment]};

  for (int row = 0; row < n + 2; row++) starts[row] = 0;
  for (Count at = 0; at < n * k; at++)
    if (lists[at] >= 0) starts[at / k + 2]++, starts[lists[at] - first + 2]++;
  for (int row = 0; row < n; row++) starts[row + 2] += starts[row + 1];
  for (Count at = 0; at < n * k; at++) {
    if (lists[at] < 0) continue;
    const int row = int(at / k), other = lists[at] - first;
    ends[starts[row + 1]++] = other;
    ends[starts[other + 1]++] = row;
  }
  for (int row = 0; row < n; row++) graph.labels[row] = row, volume[row] = starts[row + 1] - starts[row], links[row] = 0;

  for (bool merged = true; merged;) {
    merged = false;
    for (int row = 0; row < n + 2; row++) block_starts[row] = 0;
    for (int row = 0; row < n; row++) block_starts[(block[row] = graph.labels[row]) + 2]++;
    for (int row = 0; row < n; row++) block_starts[row + 2] += block_starts[row + 1];
    for (int row = 0; row < n; row++) members[block_starts[block[row] + 1]++] = row;
    bool moved = true;
    for (int sweep = 0; sweep < MOST_SWEEPS && moved; sweep++) {
      moved = false;
      for (int mover = 0; mover < n; mover++) {
        const int size = block_starts[mover + 1] - block_starts[mover];
        if (size) moved |= graph.move(members + block_starts[mover], size);
      }
      merged |= moved;
    }
  }
  for (int row = 0; row < n; row++) graph.labels[row] += first;
}

// Replaces with -1 each reference in `forward` that does not list the query in `backward`. A thread takes one entry.
// Threads per item: 1

extern "C" __global__ void keep_mutual(const int* __restrict__ backward, Count n_queries, Count k_references,
                                       Count k_queries, int* forward) {
  const Count at = thread_number();
  if (at >= n_queries * k_references) return;
  const int query = at / k_references;
  const int* listed = backward + forward[at] * k_queries;
  bool mutual = false;
  for (Count j = 0; j < k_queries; j++) mutual |= listed[j] == query;
  if (!mutual) forward[at] = -1;
}

// Adds each row of whole numbers to the sums of its label. A warp takes a row. Squares may be null.
// Threads per item: 32

constexpr float SQUARE_STEPS = 1024;

// In two's complement, unsigned addition is right for negative numbers too.
__device__ inline void add(Count* sum, Count value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(value));
}

extern "C" __global__ void add_rows(BLOCK, Count n_rows, const int* labels, Count n_labels, Count* sums,
                                    const float* weights, Count* squares) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows || labels[i] < 0 || labels[i] >= n_labels) return;
  const Row row(columns, starts, width, i);
  const Count first = labels[i] * width;
  const float factor = squares ? SQUARE_STEPS / fmaxf(weights[i], 1.0f) : 0;
  for (Count at = row.begin + threadIdx.x % WARP; at < row.end; at += WARP) {
    const float value = values[at];
    if (value == 0) continue;
    add(sums + first + row.column(at), Count(value));
    if (squares) add(squares + first + row.column(at), Count(value * value * factor + 0.5f));
  }
}

// function(factor * value) for each stored value. A warp takes a row. factors may be null.
// Threads per item: 32

enum Function { IDENTITY, LOG1P, EXPM1 };

extern "C" __global__ void rescale(BLOCK, Count n_rows, const float* factors, Count function, float* out) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const Row row(columns, starts, width, i);
  const float factor = factors ? factors[i] : 1;
  for (Count at = row.begin + threadIdx.x % WARP; at < row.end; at += WARP) {
    const float value = factor * values[at];
    out[at] = function == LOG1P ? log1pf(fmaxf(value, 0.0f)) : function == EXPM1 ? expm1f(value) : value;
  }
}

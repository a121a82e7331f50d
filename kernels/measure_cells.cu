// Each cell's measures, in the order of `Cell`, and its weighted values. A warp takes a row.
// Threads per item: 32

constexpr int N_MEASURES = 7, WEIGHT_STEPS = 256, UNIT_QUANTILE = 10;
constexpr unsigned NO_VALUE = 0x7f800000u;

__device__ inline float linear(float value, float log_base) {
  return log_base != 0 ? expm1f(fminf(value * log_base, 80.0f)) : value;
}

// Every lane gets the sum.
template <class T>
__device__ inline T warp_total(T value, int lane) {
  for (int step = WARP / 2; step; step /= 2) value += __shfl_sync(ALL_LANES, value, lane ^ step);
  return value;
}

extern "C" __global__ void measure_cells(BLOCK, Count n_rows, double base, Count whole, float* weighted,
                                         float* measures) {
  const Count i = thread_number() / WARP;
  if (i >= n_rows) return;
  const int lane = threadIdx.x % WARP;
  const float log_base = base;
  const Row row(columns, starts, width, i);
  double sum = 0;
  unsigned detected = 0, key = 0, smallest = NO_VALUE;  // positive floats sort as their bits do
  for (Count at = row.begin + lane; at < row.end; at += WARP) {
    if (!(values[at] > 0)) continue;
    sum += linear(values[at], log_base);
    detected++;
    key += scramble(unsigned(row.column(at) + 1));
    smallest = lesser(smallest, __float_as_uint(values[at]));
  }
  const float total = warp_total(sum, lane);
  detected = warp_total(detected, lane);
  key = warp_total(key, lane);
  for (int step = WARP / 2; step; step /= 2) smallest = lesser(smallest, __shfl_sync(ALL_LANES, smallest, lane ^ step));

  const float factor = float(WEIGHT_STEPS * detected) / total;
  for (Count at = row.begin + lane; at < row.end; at += WARP)
    weighted[at] = values[at] > 0 ? fmaxf(rintf(linear(values[at], log_base) * factor), 1.0f) : 0;

  // Bisection, which tries the smallest value first.
  unsigned low = smallest - 1, high = NO_VALUE;
  for (unsigned middle = smallest; !whole && detected && high - low > 1; middle = low + (high - low) / 2) {
    unsigned below = 0;
    for (Count at = row.begin + lane; at < row.end; at += WARP)
      below += values[at] > 0 && __float_as_uint(values[at]) <= middle;
    if (UNIT_QUANTILE * warp_total(below, lane) >= detected) high = middle;
    else low = middle;
  }
  if (lane) return;
  const Count length = row.end - row.begin;
  Count witness = detected ? key % length : 0;
  while (detected && !(values[row.begin + witness] > 0)) witness = (witness + 1) % length;
  float* cell = measures + i * N_MEASURES;
  cell[0] = whole || !detected ? 1 : linear(__uint_as_float(high), log_base);
  cell[1] = total;
  cell[2] = detected;
  cell[3] = key >> 8;
  cell[4] = detected ? __uint_as_float(smallest) : 0;
  cell[5] = detected ? row.column(row.begin + witness) : -1;
  cell[6] = detected ? values[row.begin + witness] : 0;
}

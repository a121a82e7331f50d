// Put in front of every kernel, after a definition of Index: int or long long.
// No kernel adds floats atomically, so equal input gives equal bits.

// CuPy passes every Python int as 64 bits.
using Count = long long;

#define WARP 32
#define ALL_LANES 0xffffffffu

__device__ inline Count thread_number() { return Count(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class T>
__device__ inline T lesser(T a, T b) { return b < a ? b : a; }

// A hash in which each bit of the input sways all of the output.
__device__ inline unsigned scramble(unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

// Unsigned numbers that sort as the floats do.
__device__ inline unsigned sort_key(float value) {
  const unsigned bits = __float_as_uint(value);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

__device__ inline float from_sort_key(unsigned key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

// A block of rows: CSR, or dense in C order if starts is null. A row holds no column twice.
#define BLOCK \
  const float* __restrict__ values, const Index* __restrict__ columns, const Index* __restrict__ starts, Count width

// Where one row lies in a block's values.
struct Row {
  const Index* columns;
  Count begin, end;

  __device__ Row(const Index* columns, const Index* starts, Count width, Count row)
      : columns(columns), begin(starts ? starts[row] : row * width), end(starts ? starts[row + 1] : begin + width) {}

  __device__ Count column(Count at) const { return columns ? columns[at] : at - begin; }
};

// Runs CUDA kernels, unchanged, on the CPU. Each CUDA thread is a fibre, and thread blocks run one at a time.
// A warp runs as far ahead of the others as the barriers allow, and so does a thread within its warp.
// Covers one-dimensional launches of full warps with static shared memory. Blind to a missing atomic.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static

inline struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr unsigned LANES = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 16;

enum Stop { AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };

struct Fibre {
  void* resume_at[5];
  bool started;
  Stop stop;
  int line;
  unsigned long long offer;
};

inline Fibre fibres[MOST_THREADS];
inline void* scheduler[5];
inline void (*thread_body)();

[[noreturn]] inline void fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  _Exit(1);
}

// The built-in jumps take nanoseconds, where swapcontext makes a system call.
#define UNCHECKED __attribute__((noinline, no_sanitize_address))
UNCHECKED inline void jump(void** to) { __builtin_longjmp(to, 1); }

UNCHECKED inline void pause(Stop stop, int line) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.stop = stop;
  fibre.line = line;
  if (!__builtin_setjmp(fibre.resume_at)) jump(scheduler);
}

inline void fibre_main() {
  for (;;) {
    thread_body();
    pause(FINISHED, 0);
  }
}

UNCHECKED inline void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (fibres[thread].started) jump(fibres[thread].resume_at);
  fibres[thread].started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = malloc(STACK_BYTES);
  start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, fibre_main, 0);
  setcontext(&start);
}

inline Stop common_stop(const Fibre* group, unsigned n) {
  for (unsigned i = 1; i < n; i++)
    if (group[i].stop != group[0].stop || group[i].line != group[0].line) fail("divergent barrier");
  return group[0].stop;
}

inline void run_grid(bool reversed) {
  const auto nth = [&](unsigned i, unsigned n) { return reversed ? n - 1 - i : i; };
  for (unsigned block = 0; block < gridDim.x; block++) {
    blockIdx.x = nth(block, gridDim.x);
    do {
      for (unsigned warp = 0; warp < blockDim.x / LANES; warp++) {
        const unsigned first = nth(warp, blockDim.x / LANES) * LANES;
        do {
          for (unsigned lane = 0; lane < LANES; lane++) resume(first + nth(lane, LANES));
        } while (common_stop(fibres + first, LANES) == AT_WARP_BARRIER);
      }
    } while (common_stop(fibres, blockDim.x) == AT_BLOCK_BARRIER);
  }
}

// Every lane offers a value, and then reads what it likes of the offers in its warp.
template <class T, class Read>
auto exchange(unsigned mask, T value, int line, Read read) {
  if (mask != ~0u) fail("only full warps are emulated");
  memcpy(&fibres[threadIdx.x].offer, &value, sizeof value);
  pause(AT_WARP_BARRIER, line);
  const auto result = read([](unsigned lane) {
    T offer;
    memcpy(&offer, &fibres[threadIdx.x / LANES * LANES + lane].offer, sizeof offer);
    return offer;
  });
  pause(AT_WARP_BARRIER, line);
  return result;
}

}  // namespace emulator

inline void __syncthreads(int line = __builtin_LINE()) { emulator::pause(emulator::AT_BLOCK_BARRIER, line); }
inline void __syncwarp(unsigned = ~0u, int line = __builtin_LINE()) { emulator::pause(emulator::AT_WARP_BARRIER, line); }

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned step, int = 32, int line = __builtin_LINE()) {
  return emulator::exchange(mask, value, line, [&](auto offer_of) {
    const unsigned from = threadIdx.x % emulator::LANES + step;
    return from < emulator::LANES ? offer_of(from) : value;
  });
}

template <class T>
T __shfl_sync(unsigned mask, T value, int from, int = 32, int line = __builtin_LINE()) {
  return emulator::exchange(mask, value, line, [&](auto offer_of) { return offer_of(unsigned(from) % emulator::LANES); });
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  return emulator::exchange(mask, vote, line, [](auto offer_of) {
    unsigned votes = 0;
    for (unsigned lane = 0; lane < emulator::LANES; lane++) votes |= unsigned(offer_of(lane)) << lane;
    return votes;
  });
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

// Whole numbers only: a kernel that adds floats atomically does not compile.
inline int atomicAdd(int* at, int value) { return (*at += value) - value; }
inline void atomicAdd(unsigned long long* at, unsigned long long value) { *at += value; }
inline void atomicOr(unsigned* at, unsigned value) { *at |= value; }
inline void atomicMin(unsigned* at, unsigned value) { *at = value < *at ? value : *at; }
inline void atomicMax(unsigned* at, unsigned value) { *at = value > *at ? value : *at; }

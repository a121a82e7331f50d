// Takes launches on stdin. Each array gets a buffer of exactly its size, so AddressSanitizer sees any step outside.
// A launch runs in both thread orders, which must give the same bits. The writable arrays go back on stdout.
#include <type_traits>
#include <utility>

#include "shim.h"

namespace emulator {

inline long long read_word() {
  long long word;
  if (fread(&word, sizeof word, 1, stdin) != 1) _Exit(0);
  return word;
}

// As a NumPy type, after "r" or "w" if it is a pointer.
template <class P>
void describe_parameter() {
  using T = std::remove_pointer_t<P>;
  const char* access = !std::is_pointer_v<P> ? "-" : std::is_const_v<T> ? "r" : "w";
  const bool is_bool = std::is_same_v<std::remove_const_t<T>, bool>;
  printf(" %s%c%zu", access, is_bool ? 'b' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u', sizeof(T));
}

// A scalar is one word. An array is its size in bytes and then its bytes; an empty one is a null pointer, as in CuPy.
struct Argument {
  long long word;
  char* buffers[2];
  bool writable;

  template <class P>
  void receive() {
    word = read_word();
    const bool has_bytes = std::is_pointer_v<P> && word;
    writable = has_bytes && !std::is_const_v<std::remove_pointer_t<P>>;
    buffers[0] = buffers[1] = has_bytes ? static_cast<char*>(malloc(word)) : nullptr;
    if (has_bytes && fread(buffers[0], word, 1, stdin) != 1) fail("the launch was cut short");
    if (writable) buffers[1] = static_cast<char*>(memcpy(malloc(word), buffers[0], word));
  }

  template <class P>
  P as(bool reversed) const {
    P value;
    memcpy(&value, std::is_pointer_v<P> ? static_cast<const void*>(&buffers[reversed]) : &word, sizeof value);
    return value;
  }
};

inline Argument arguments[32];
inline bool reversed;

template <auto kernel, class... P, size_t... i>
void launch(std::index_sequence<i...>) {
  gridDim.x = read_word();
  blockDim.x = read_word();
  (arguments[i].template receive<P>(), ...);
  thread_body = [] { kernel(arguments[i].template as<P>(reversed)...); };
  run_grid(reversed = false);
  const Argument* end = arguments + sizeof...(P);
#ifndef ONE_ORDER
  run_grid(reversed = true);
  for (const Argument* a = arguments; a < end; a++)
    if (a->writable && memcmp(a->buffers[0], a->buffers[1], a->word)) fail("the result depends on the thread order");
#endif
  putchar('.');
  for (const Argument* a = arguments; a < end; a++) {
    if (a->writable) fwrite(a->buffers[0], a->word, 1, stdout), free(a->buffers[1]);
    free(a->buffers[0]);
  }
}

template <auto kernel, class... P>
void handle(void (*)(P...), bool describe) {
  if (describe) (describe_parameter<P>(), ...), putchar('\n');
  else launch<kernel, P...>(std::index_sequence_for<P...>());
  fflush(stdout);
}

// First lists each kernel's parameters, a line each.
template <auto... kernels>
int serve() {
  (handle<kernels>(kernels, true), ...);
  for (;;) {
    long long countdown = read_word();
    ((countdown-- == 0 ? handle<kernels>(kernels, false) : void()), ...);
  }
}

}  // namespace emulator

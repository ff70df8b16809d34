// What _build/translate.py turns launches, kernels and __shared__ declarations into.
#pragma once

#include <type_traits>

#include "host_api.h"
#include "link.h"
#include "vectors.h"

namespace opbook::sim {

// ---- Shared memory ----

template <class T>
struct alignas(128) Padded {
  char before[kSharedPadding];
  T value;
  char after[kSharedPadding];
};

bool DeclareShared(const SharedArray& array);

template <class T>
bool DeclareShared(Padded<T>& box, const char* name) {
  void* start = const_cast<void*>(static_cast<const volatile void*>(&box.value));
  return DeclareShared({start, sizeof(T), sizeof(std::remove_all_extents_t<T>), name});
}

void* DynamicShared();

// ---- The two ends of a kernel's body ----

void EnterKernel(const char* name);
void ReachEnd();

// ---- Launches ----

struct Config {
  Config(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

void Run(const Config& config, const char* kernel, void (*thread)(const void*),
         const void* arguments, size_t bytes);

template <class Kernel, class... Args>
void RunWith(const Config& config, const char* name, Kernel kernel, Args... args) {
  const auto thread = [=] { kernel(args...); };
  using Thread = decltype(thread);
  Run(
      config, name, [](const void* self) { (*static_cast<Thread*>(self))(); }, &thread,
      sizeof thread);
}

// For a kernel that is one known function. Arguments such as 0 and {1, 2} convert as in a call.
template <class ByName, class... Params>
struct KnownKernel {
  Config config;
  const char* name;
  void (*kernel)(Params...);
  ByName by_name;

  void operator()(Params... args) const { RunWith(config, name, kernel, args...); }
  template <class... Args, std::enable_if_t<(sizeof...(Args) < sizeof...(Params)), int> = 0>
  void operator()(Args... args) const {
    RunWith(config, name, by_name, args...);  // The rest have defaults.
  }
};

// For an overloaded kernel, or a template whose arguments the call decides.
template <class ByName>
struct DeducedKernel {
  Config config;
  const char* name;
  ByName by_name;

  template <class... Args>
  void operator()(Args... args) const {
    RunWith(config, name, by_name, args...);
  }
};

template <class Tag, class... Params>
auto AddressOf(Tag, void (*kernel)(Params...)) {
  return kernel;
}

template <class ByName, class... Params>
KnownKernel<ByName, Params...> Known(const Config& config, const char* name,
                                     void (*kernel)(Params...), ByName by_name) {
  return {config, name, kernel, by_name};
}

// `address` gives the kernel's address, and can be called only if there is just one.
template <class Address, class ByName>
auto Prepare(const char* name, Address address, ByName by_name, const Config& config) {
  if constexpr (std::is_invocable_v<Address, int>) {
    return Known(config, name, address(0), by_name);
  } else {
    return DeducedKernel<ByName>{config, name, by_name};
  }
}

}  // namespace opbook::sim

// Fibers: stacks that take turns on one thread of the host. Each CUDA thread runs on one.
#pragma once

#include <cstdint>

#if !(defined(__x86_64__) || defined(__aarch64__)) || !defined(__ELF__)
#define OPBOOK_SIM_UCONTEXT
#endif
#if defined(OPBOOK_SIM_UCONTEXT)
#include <ucontext.h>
#endif

namespace opbook::sim {

inline constexpr int kMaxThreads = 1024;
// Free room below the lowest stack, into which a huge frame falls without harm.
inline constexpr uintptr_t kStackSlack = 64 << 20;

class Fiber {
 public:
  // The lowest address of one of the kMaxThreads stacks, which all launches share.
  static uintptr_t Stack(int index);

  // The next switch to this fiber calls `entry`, which must not return.
  void Start(uintptr_t stack, void (*entry)());
  static void Switch(Fiber& from, Fiber& to);

 private:
#if defined(OPBOOK_SIM_UCONTEXT)
  ucontext_t context_;
#else
  void* stack_pointer_;
#endif
};

}  // namespace opbook::sim

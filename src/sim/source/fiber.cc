#include "fiber.h"

#include <sys/mman.h>

#include <new>

#include "sim/finding.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

namespace opbook::sim {

uintptr_t Fiber::Stack(int index) {
  // With a step that is no power of two, the tops of the stacks do not share a line of the cache.
  constexpr uintptr_t kStep = kStackBytes + 4096 + 320;
  static void* const all = [] {
    const size_t bytes = kStackSlack + kMaxThreads * kStep;
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_NOHUGEPAGE)
    madvise(pages, bytes, MADV_NOHUGEPAGE);  // Only the top of each stack is ever touched.
#endif
    return pages;
  }();
  return reinterpret_cast<uintptr_t>(all) + kStackSlack + index * kStep;
}

#if defined(OPBOOK_SIM_UCONTEXT)

void Fiber::Start(uintptr_t stack, void (*entry)()) {
  getcontext(&context_);
  context_.uc_stack.ss_sp = reinterpret_cast<void*>(stack);
  context_.uc_stack.ss_size = kStackBytes;
  context_.uc_link = nullptr;
  makecontext(&context_, entry, 0);
}

void Fiber::Switch(Fiber& from, Fiber& to) { swapcontext(&from.context_, &to.context_); }

#else

// swapcontext also swaps the signal mask, with a system call that makes a launch 40 times slower.
// This keeps just the registers that a function must preserve.
extern "C" void opbook_sim_switch(void** save, void* restore);
#define OPBOOK_SIM_SWITCH(body)                                         \
  asm(".pushsection .text\n.balign 16\n.globl opbook_sim_switch\n"      \
      ".hidden opbook_sim_switch\n.type opbook_sim_switch, %function\n" \
      "opbook_sim_switch:" body ".popsection")

#if defined(__aarch64__)
// From the top of a stack: x30, where to go on; x29 down to x19; d15 down to d8. x30 is cleared, so
// that a backtrace ends at a fiber's entry.
constexpr int kEntryAt = 1, kSavedWords = 20;
OPBOOK_SIM_SWITCH(R"(
  .irp pair, "x29, x30", "x27, x28", "x25, x26", "x23, x24", "x21, x22", "x19, x20", "d14, d15", "d12, d13", "d10, d11", "d8, d9"
  stp \pair, [sp, -16]!
  .endr
  mov x16, sp
  str x16, [x0]
  mov sp, x1
  .irp pair, "d8, d9", "d10, d11", "d12, d13", "d14, d15", "x19, x20", "x21, x22", "x23, x24", "x25, x26", "x27, x28", "x29, x16"
  ldp \pair, [sp], 16
  .endr
  mov x30, xzr
  ret x16
)");
#else
// From the top of a stack: a null return address, at which a backtrace ends; where to go on; the
// six registers.
constexpr int kEntryAt = 2, kSavedWords = 8;
OPBOOK_SIM_SWITCH(R"(
  .irp name, r15, r14, r13, r12, rbp, rbx
  pushq %\name
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp name, rbx, rbp, r12, r13, r14, r15
  popq %\name
  .endr
  popq %rcx
  jmpq *%rcx
)");
#endif

void Fiber::Start(uintptr_t stack, void (*entry)()) {
#if defined(__SANITIZE_ADDRESS__)
  // The last fiber here never returned, so its frames are still marked.
  __asan_unpoison_memory_region(reinterpret_cast<void*>(stack), kStackBytes);
#endif
  auto* top = reinterpret_cast<uintptr_t*>(stack + kStackBytes);
  top[-1] = 0;
  top[-kEntryAt] = reinterpret_cast<uintptr_t>(entry);
  stack_pointer_ = top - kSavedWords;
}

void Fiber::Switch(Fiber& from, Fiber& to) {
  opbook_sim_switch(&from.stack_pointer_, to.stack_pointer_);
}

#endif

}  // namespace opbook::sim

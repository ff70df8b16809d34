// What opbook.check needs in the process that it forks: to hear where a stray access went.
#include <signal.h>
#include <unistd.h>

#include "arrays.h"

#if defined(__linux__)
#include <ucontext.h>
#endif

namespace opbook::bindings {
namespace {

int fault_file = -1;

// Returns 1 if the access was a write, 0 for a read, or -1 if that is unknown.
int WasWrite([[maybe_unused]] const siginfo_t& info, [[maybe_unused]] void* context) {
#if defined(__linux__) && defined(__x86_64__)
  return (static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
#elif defined(__linux__) && defined(__aarch64__)
  const auto* at = reinterpret_cast<uint32_t*>(static_cast<ucontext_t*>(context)->uc_mcontext.pc);
  if (at == info.si_addr || (*at & 0x0A000000) != 0x08000000) return -1;  // No load or store.
  // Bit 22 marks a load. For one integer register, so does bit 23: a load that extends the sign.
  const bool is_one_integer = (*at & 0x3C000000) == 0x38000000;
  return (*at >> 22 & (is_one_integer ? 3 : 1)) == 0;
#else
  return -1;
#endif
}

// Writes the address, and the kind of access. The handler is then gone, so the access is tried
// again and ends the process in the usual way.
void OnFault(int signal, siginfo_t* info, void* context) {
  const int64_t record[] = {static_cast<int64_t>(reinterpret_cast<uintptr_t>(info->si_addr)),
                            WasWrite(*info, context)};
  [[maybe_unused]] const ssize_t written = write(fault_file, record, sizeof record);
  raise(signal);
}

}  // namespace

void BindChecking(py::module_& module) {
  module.def("report_faults_to", [](int file) {
    fault_file = file;
    struct sigaction action{};
    action.sa_sigaction = OnFault;
    action.sa_flags = SA_SIGINFO | SA_RESETHAND;
    sigaction(SIGSEGV, &action, nullptr);
    sigaction(SIGBUS, &action, nullptr);
  });
  module.def("set_allocator", [](py::object function) { SetAllocator(std::move(function)); });
}

}  // namespace opbook::bindings

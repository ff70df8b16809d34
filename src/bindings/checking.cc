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

// Writes the address, and 1 for a write, 0 for a read or -1 if unknown. The handler is then gone,
// so the access is tried again and ends the process in the usual way.
void OnFault(int signal, siginfo_t* info, [[maybe_unused]] void* context) {
  int64_t record[] = {static_cast<int64_t>(reinterpret_cast<uintptr_t>(info->si_addr)), -1};
#if defined(__linux__) && defined(__x86_64__)
  record[1] = (static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
#endif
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

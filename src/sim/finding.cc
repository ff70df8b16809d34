#include "finding.h"

#include <unwind.h>

namespace opbook::sim {

Event Here(std::string what) {
  Event event{std::move(what), {}};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* closure) {
        auto& calls = *static_cast<std::vector<uintptr_t>*>(closure);
        calls.push_back(_Unwind_GetIP(frame));
        return calls.size() < 32 ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &event.calls);
  return event;
}

}  // namespace opbook::sim

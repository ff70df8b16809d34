// A write by an op is always noticed. One by other code is noticed if it touches a sampled element:
// reading whole arrays again would cost as much as the copy that borrowing avoids. Off the CPU
// nothing is sampled, because that would wait for the device.
#include "watch.h"

#include <algorithm>
#include <cstring>

#include "invoke.h"

namespace opbook::bindings {
namespace {

constexpr int64_t kSamples = 64;

uint64_t Fingerprint(const OpbookTensor& tensor) {
  if (tensor.device.type != OPBOOK_DEVICE_CPU) return 0;
  const int64_t count = Count(tensor), size = ItemSize(tensor);
  uint64_t hash = 0;
  for (int64_t index = 0, step = count / kSamples | 1; index < count; index += step) {
    int64_t offset = tensor.strides ? 0 : index;
    for (int64_t axis = tensor.ndim - 1, rest = index; tensor.strides && axis >= 0; --axis) {
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
      rest /= tensor.shape[axis];
    }
    uint64_t bits = 0;
    std::memcpy(&bits, Start(tensor) + offset * size, size);
    hash = (hash ^ bits) * 0x9e3779b97f4a7c15u;
    hash ^= hash >> 32;
  }
  return hash;
}

// Few are armed at once, and the newest goes first.
auto& armed = *new std::vector<Watch*>();

}  // namespace

Watch::Watch(const py::list& arrays, py::handle device)
    : arrays_(arrays), tensors_(arrays.size(), OrNull(device)), prints_(arrays.size()) {
  for (size_t i = 0; i < tensors_.size(); ++i) prints_[i] = Describe(i);
  armed.push_back(this);
}

Watch::~Watch() {
  const auto found = std::find(armed.rbegin(), armed.rend(), this);
  if (found != armed.rend()) armed.erase(std::next(found).base());
}

int Watch::Changed() {
  for (size_t i = 0; changed_ < 0 && i < prints_.size(); ++i) {
    if (Describe(i) != prints_[i]) changed_ = static_cast<int>(i);
  }
  return changed_;
}

bool Watch::Notice(const OpbookTensor& target) {
  for (size_t i = 0; changed_ < 0 && i < tensors_.size(); ++i) {
    if (MayOverlap(target, tensors_.data()[i])) changed_ = static_cast<int>(i);
  }
  return changed_ >= 0;
}

uint64_t Watch::Describe(size_t index) {
  static const Argument kAnyArray;
  static const std::string kCaller = "bind";
  tensors_.SetInput(index, PyList_GET_ITEM(arrays_.ptr(), index), kCaller, kAnyArray);
  return Fingerprint(tensors_.data()[index]);
}

void NoteWrite(const OpbookTensor& target) {
  const auto is_done = [&](Watch* watch) { return watch->Notice(target); };
  armed.erase(std::remove_if(armed.begin(), armed.end(), is_done), armed.end());
}

void BindWatch(py::module_& module) {
  py::class_<Watch>(module, "Watch")
      .def(py::init<py::list, py::handle>())
      .def("changed", &Watch::Changed);
}

}  // namespace opbook::bindings

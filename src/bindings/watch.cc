// Noticing that a borrowed array changed between forward and backward.
//
// A write by an op is always noticed. One by other code is noticed if it touches a sampled element:
// reading whole arrays again would cost as much as the copy that borrowing avoids. Off the CPU
// nothing is sampled, because that would wait for the device.
#include <cstring>
#include <unordered_set>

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

class Watch;

std::unordered_set<Watch*>& Armed() {
  static auto* watches = new std::unordered_set<Watch*>();
  return *watches;
}

class Watch {
 public:
  Watch(const py::list& arrays, py::handle device)
      : arrays_(arrays), tensors_(arrays.size(), OrNull(device)) {
    for (size_t i = 0; i < tensors_.size(); ++i) prints_.push_back(Describe(i));
    Armed().insert(this);
  }
  Watch(const Watch&) = delete;
  ~Watch() { Armed().erase(this); }

  // The index of an array that has changed, or -1.
  int Changed() {
    for (size_t i = 0; changed_ < 0 && i < prints_.size(); ++i) {
      if (Describe(i) != prints_[i]) changed_ = static_cast<int>(i);
    }
    return changed_;
  }

  bool Notice(const OpbookTensor& target) {
    for (size_t i = 0; changed_ < 0 && i < tensors_.size(); ++i) {
      if (MayOverlap(target, tensors_.data()[i])) changed_ = static_cast<int>(i);
    }
    return changed_ >= 0;
  }

 private:
  uint64_t Describe(size_t index) {
    static const Argument kAnyArray;
    tensors_.SetInput(index, py::object(arrays_[index]).ptr(), "bind", kAnyArray);
    return Fingerprint(tensors_.data()[index]);
  }

  py::list arrays_;
  Tensors tensors_;
  std::vector<uint64_t> prints_;
  int changed_ = -1;
};

}  // namespace

void NoteWrite(const OpbookTensor& target) {
  for (auto watch = Armed().begin(); watch != Armed().end();) {
    watch = (*watch)->Notice(target) ? Armed().erase(watch) : std::next(watch);
  }
}

void BindWatch(py::module_& module) {
  py::class_<Watch>(module, "Watch")
      .def(py::init<py::list, py::handle>())
      .def("changed", &Watch::Changed);
}

}  // namespace opbook::bindings

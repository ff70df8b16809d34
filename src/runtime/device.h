// Device memory, reached through a front end's table.
#pragma once

#include <opbook/runtime.h>

#include <deque>
#include <string>
#include <utility>

#include "tensor.h"

namespace opbook::runtime {

const OpbookDeviceTable& CpuDevice();

// A compact tensor that a device table allocated. It borrows the sizes that it was made with.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~Buffer() {
    if (device_) device_->release(device_, &tensor_);
  }

  // The buffer must be empty. `subject` goes in front of an error.
  const OpbookTensor& Allocate(const OpbookDeviceTable& device, OpbookDataType dtype, int64_t ndim,
                               const int64_t* shape, const std::string& subject);

  bool empty() const { return !device_; }
  const OpbookTensor& tensor() const { return tensor_; }

 private:
  const OpbookDeviceTable* device_ = nullptr;
  OpbookTensor tensor_ = kAbsentTensor;
};

// Does to `target` what `req` says; a null `source` stands for zeros.
void Deliver(const OpbookDeviceTable& device, const OpbookTensor* source,
             const OpbookTensor& target, int req, const std::string& subject);

// Scratch memory that one kernel after another can use.
class Workspace {
 public:
  // The block for a kernel's request number `index`, with at least `bytes` in it.
  const OpbookTensor& Block(const OpbookDeviceTable& device, size_t index, int64_t bytes,
                            const std::string& subject);

 private:
  struct Slot {
    int64_t bytes = -1;
    Buffer buffer;
  };
  std::deque<Slot> slots_;
};

}  // namespace opbook::runtime

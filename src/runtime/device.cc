#include "device.h"

#include "error.h"

namespace opbook::runtime {

const OpbookTensor& Buffer::Allocate(const OpbookDeviceTable& device, OpbookDataType dtype,
                                     int64_t ndim, const int64_t* shape,
                                     const std::string& subject) {
  tensor_ = {nullptr, device.device, static_cast<int32_t>(ndim), dtype, shape, nullptr, 0, nullptr};
  Sink sink(subject);
  sink.Check(device.allocate(&device, &tensor_, &sink));
  device_ = &device;
  return tensor_;
}

void Deliver(const OpbookDeviceTable& device, const OpbookTensor* source,
             const OpbookTensor& target, int req, const std::string& subject) {
  if (req == OPBOOK_REQ_NULL || Count(target) == 0) return;
  Sink sink(subject);
  if (req == OPBOOK_REQ_ADD) {
    if (source) sink.Check(device.add(&device, source, &target, &sink));
  } else {
    sink.Check(source ? device.copy(&device, source, &target, &sink)
                      : device.zero(&device, &target, &sink));
  }
}

const OpbookTensor& Workspace::Block(const OpbookDeviceTable& device, size_t index, int64_t bytes,
                                     const std::string& subject) {
  if (index >= slots_.size()) slots_.resize(index + 1);
  Slot& slot = slots_[index];
  if (slot.buffer.empty() || slot.bytes < bytes) {
    slot.buffer = Buffer();
    slot.bytes = bytes;
    slot.buffer.Allocate(device, opbook_data_type(OPBOOK_UINT8), 1, &slot.bytes, subject);
  }
  return slot.buffer.tensor();
}

}  // namespace opbook::runtime

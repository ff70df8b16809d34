// Drives the runtime with a device table whose memory it cannot touch. Takes fake_ops' path.
#include <vector>

#include "expect.h"
#include "fake_memory.h"

namespace {

constexpr OpbookDevice kFake{12, 3};
const OpbookDeviceTable& cpu = *opbook_cpu_device();
int living = 0, copies = 0, allocations_left = 1 << 30;

OpbookTensor OnHost(OpbookTensor tensor) {
  EXPECT(tensor.device.type == kFake.type);
  tensor.data = Real(tensor.data);
  return tensor;
}

OpbookDeviceTable MakeTable() {
  OpbookDeviceTable table{};
  table.size = sizeof table;
  table.name = "fake";
  table.device = kFake;
  table.stream = reinterpret_cast<void*>(77);
  table.alignment = 16;
  table.allocate = [](auto*, OpbookTensor* tensor, OpbookError* error) -> int {
    if (allocations_left-- <= 0)
      return error->set(error, OPBOOK_ERROR_MEMORY, "the device is full");
    OK(cpu.allocate(&cpu, tensor, error));
    tensor->data = Real(tensor->data);
    ++living;
    return OPBOOK_OK;
  };
  table.release = [](auto*, const OpbookTensor* tensor) {
    const OpbookTensor real = OnHost(*tensor);
    cpu.release(&cpu, &real);
    --living;
  };
  table.copy = [](auto*, const OpbookTensor* from, const OpbookTensor* to, OpbookError* error) {
    const OpbookTensor source = OnHost(*from), target = OnHost(*to);
    ++copies;
    return cpu.copy(&cpu, &source, &target, error);
  };
  table.add = [](auto*, const OpbookTensor* from, const OpbookTensor* to, OpbookError* error) {
    const OpbookTensor source = OnHost(*from), target = OnHost(*to);
    return cpu.add(&cpu, &source, &target, error);
  };
  table.zero = [](auto*, const OpbookTensor* to, OpbookError* error) {
    const OpbookTensor target = OnHost(*to);
    return cpu.zero(&cpu, &target, error);
  };
  return table;
}

using Floats = std::vector<float>;
const int64_t kThree = 3, kTwo = 2;

OpbookTensor View(Floats& memory, int first = 0, const int64_t* stride = nullptr) {
  return {Real(memory.data()),   kFake,  1, opbook_data_type(OPBOOK_FLOAT32), &kThree, stride,
          first * sizeof(float), nullptr};
}

}  // namespace

int main(int, char** argv) {
  const OpbookDeviceTable table = MakeTable();
  OpbookHandle* square;
  OK(opbook_load(argv[1], nullptr));
  OK(opbook_handle_create("fake_square", nullptr, 0, 2, &square));
  const auto run = [&](OpbookTensor x, OpbookTensor total, const OpbookTensor* out, int32_t req,
                       OpbookResult** result = nullptr, const OpbookHandle* op = nullptr) {
    const OpbookTensor inputs[] = {x, total};
    const OpbookCall call{sizeof call, &table, 2, out != nullptr, inputs,
                          out,         &req,   0, nullptr,        nullptr};
    return opbook_forward(op ? op : square, &call, result);
  };

  // Compact arrays are not copied. Backward adds to, writes or zeros a strided gradient.
  Floats x{1, 2, 3, 4, 5, 6}, total(6), y(6, 100), dy{1, 1, 10}, dx(6, 100);
  OpbookResult* result;
  OK(run(View(x), View(total), nullptr, OPBOOK_REQ_WRITE, &result));
  EXPECT(copies == 0 && living == 1);
  EXPECT(Real(static_cast<float*>(opbook_result_outputs(result)->data))[2] == 9);
  OpbookTensor absent{};
  absent.ndim = OPBOOK_ABSENT;
  const OpbookTensor out_grad = View(dy), in_grads[] = {View(dx, 0, &kTwo), absent};
  const int32_t add[] = {OPBOOK_REQ_ADD, OPBOOK_REQ_NULL};
  OK(opbook_backward(result, &out_grad, in_grads, add));
  EXPECT((dx == Floats{102, 100, 104, 100, 160, 100}));
  OK(opbook_backward(result, &out_grad, in_grads, nullptr));
  EXPECT((dx == Floats{2, 100, 4, 100, 60, 100}));
  opbook_result_free(result);

  // A strided input, an aux array off the device's alignment, and each req on a strided output.
  const OpbookTensor strided = View(y, 1, &kTwo);
  OK(run(View(x, 0, &kTwo), View(total, 1), &strided, OPBOOK_REQ_ADD));
  EXPECT((y == Floats{100, 101, 100, 109, 100, 125} && total == Floats{1, 3, 6, 5, 0, 0}));
  OK(run(View(x), View(total), &strided, OPBOOK_REQ_NULL));
  EXPECT(y[1] == 101);
  OK(run(View(x), View(total), &strided, OPBOOK_REQ_WRITE));
  EXPECT((y == Floats{100, 1, 100, 4, 100, 9}));
  const OpbookTensor overlapping = View(x, 1);
  OK(run(View(x), View(total), &overlapping, OPBOOK_REQ_WRITE));
  EXPECT((x == Floats{1, 1, 4, 9, 5, 6}));

  // Whichever allocation fails, the caller is told and nothing leaks.
  for (int allowed = 0; allowed < 4; ++allowed) {
    allocations_left = allowed;
    FAILS(run(View(x, 0, &kTwo), View(total, 1), &strided, OPBOOK_REQ_ADD), OPBOOK_ERROR_MEMORY,
          "fake_square: the device is full");
    EXPECT(living == 0);
  }

  OpbookTensor elsewhere = View(total);
  elsewhere.device = cpu.device;
  FAILS(run(View(x), elsewhere, nullptr, 1), OPBOOK_ERROR_VALUE,
        "total must be on the call's device, fake:3");
  OpbookHandle* plus;
  OK(opbook_handle_create("add", nullptr, 0, 2, &plus));
  FAILS(run(View(x), View(y), nullptr, 1, nullptr, plus), OPBOOK_ERROR_UNSUPPORTED,
        "add: has no kernel for device 'fake'; it has one for cpu");
  opbook_handle_free(plus);
  opbook_handle_free(square);
  puts("all passed");
}

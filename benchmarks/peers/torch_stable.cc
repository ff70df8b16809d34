// The peer for PyTorch: quadratic and its backward, registered through torch's stable ABI.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

static Tensor Dense(const Tensor& x) {
  STD_TORCH_CHECK(x.scalar_type() == torch::headeronly::ScalarType::Float, "expected float32");
  return x.is_contiguous() ? x : torch::stable::contiguous(x);
}

static Tensor Forward(Tensor given, double a, double b, double c) {
  const Tensor data = Dense(given), output = torch::stable::empty_like(data);
  const auto* x = static_cast<const float*>(data.data_ptr());
  auto* y = static_cast<float*>(output.data_ptr());
  for (int64_t i = 0, n = data.numel(); i < n; ++i)
    y[i] = (float(a) * x[i] + float(b)) * x[i] + float(c);
  return output;
}

static Tensor Backward(Tensor given_grad, Tensor given, double a, double b) {
  const Tensor grad = Dense(given_grad), data = Dense(given),
               output = torch::stable::empty_like(data);
  const auto *x = static_cast<const float*>(data.data_ptr()),
             *dy = static_cast<const float*>(grad.data_ptr());
  auto* dx = static_cast<float*>(output.data_ptr());
  for (int64_t i = 0, n = data.numel(); i < n; ++i)
    dx[i] = dy[i] * (float(2 * a) * x[i] + float(b));
  return output;
}

STABLE_TORCH_LIBRARY(peer, m) {
  m.def("quadratic(Tensor x, float a, float b, float c) -> Tensor");
  m.def("quadratic_bare(Tensor x, float a, float b, float c) -> Tensor");
  m.def("quadratic_backward(Tensor dy, Tensor x, float a, float b) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(peer, CPU, m) {
  m.impl("quadratic", TORCH_BOX(&Forward));
  m.impl("quadratic_bare", TORCH_BOX(&Forward));
  m.impl("quadratic_backward", TORCH_BOX(&Backward));
}

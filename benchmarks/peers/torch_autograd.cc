// The peer for a bound graph: quadratic as a PyTorch op whose autograd is in C++ too.
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Quadratic : torch::autograd::Function<Quadratic> {
  static Tensor forward(AutogradContext* ctx, const Tensor& given, double a, double b, double c) {
    const Tensor data = given.contiguous(), output = at::empty_like(data);
    const float* x = data.const_data_ptr<float>();
    float* y = output.data_ptr<float>();
    for (int64_t i = 0, n = data.numel(); i < n; ++i)
      y[i] = (float(a) * x[i] + float(b)) * x[i] + float(c);
    ctx->save_for_backward({data});
    ctx->saved_data["a"] = a;
    ctx->saved_data["b"] = b;
    return output;
  }

  static variable_list backward(AutogradContext* ctx, variable_list grads) {
    const Tensor data = ctx->get_saved_variables()[0], grad = grads[0].contiguous(),
                 output = at::empty_like(data);
    const float a = ctx->saved_data["a"].toDouble(), b = ctx->saved_data["b"].toDouble();
    const float *x = data.const_data_ptr<float>(), *dy = grad.const_data_ptr<float>();
    float* dx = output.data_ptr<float>();
    for (int64_t i = 0, n = data.numel(); i < n; ++i) dx[i] = dy[i] * (2 * a * x[i] + b);
    return {output, {}, {}, {}};
  }
};

TORCH_LIBRARY(peer_autograd, m) {
  m.def("quadratic",
        [](const Tensor& x, double a, double b, double c) { return Quadratic::apply(x, a, b, c); });
}

// The peer for one small call: quadratic through tvm-ffi. It checks no dtype, shape or stride.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

static void Quadratic(tvm::ffi::TensorView data, tvm::ffi::TensorView output, double a, double b,
                      double c) {
  const auto* x = static_cast<const float*>(data.data_ptr());
  auto* y = static_cast<float*>(output.data_ptr());
  for (int64_t i = 0, n = data.numel(); i < n; ++i)
    y[i] = (float(a) * x[i] + float(b)) * x[i] + float(c);
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(quadratic, Quadratic);

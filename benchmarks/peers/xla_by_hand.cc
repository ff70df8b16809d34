// The peer for JAX: quadratic and its backward, as hand-written FFI handlers.
#include <xla/ffi/api/ffi.h>

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

static ffi::Error Forward(Floats data, float a, float b, float c, ffi::Result<Floats> output) {
  const float* x = data.typed_data();
  float* y = output->typed_data();
  for (size_t i = 0, n = data.element_count(); i < n; ++i) y[i] = (a * x[i] + b) * x[i] + c;
  return ffi::Error::Success();
}

static ffi::Error Backward(Floats grad, Floats data, float a, float b, ffi::Result<Floats> output) {
  const float *x = data.typed_data(), *dy = grad.typed_data();
  float* dx = output->typed_data();
  for (size_t i = 0, n = data.element_count(); i < n; ++i) dx[i] = dy[i] * (2 * a * x[i] + b);
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(forward, Forward,
                              ffi::Ffi::Bind()
                                  .Arg<Floats>()
                                  .Attr<float>("a")
                                  .Attr<float>("b")
                                  .Attr<float>("c")
                                  .Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    backward, Backward,
    ffi::Ffi::Bind().Arg<Floats>().Arg<Floats>().Attr<float>("a").Attr<float>("b").Ret<Floats>());

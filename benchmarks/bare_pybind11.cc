// The peer of the edit loop: the same op as a plain pybind11 module, with no gradient.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

PYBIND11_MODULE(bare_pybind11, module) {
  module.def("quadratic", [](const pybind11::array_t<float>& x, float a, float b, float c) {
    pybind11::array_t<float> y(x.size());
    const float* in = x.data();
    float* out = y.mutable_data();
    for (pybind11::ssize_t i = 0; i < x.size(); ++i) out[i] = (a * in[i] + b) * in[i] + c;
    return y;
  });
}

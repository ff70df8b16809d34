// A formula's CUDA kernels. formula.h includes this where a source is compiled as CUDA.
#ifndef OPBOOK_FORMULA_CUDA_H_
#define OPBOOK_FORMULA_CUDA_H_

#include <opbook/cuda.h>
#include <opbook/half.h>
#include <opbook/pointwise.h>
#include <opbook/req.h>

namespace opbook::detail {

// The arrays of one call, which share a dtype. Every thread takes the same branch on it, and a
// kernel for each compute type, in place of each dtype, halves the time to compile.
template <int kInputs, int kOutputs>
struct FormulaArrays {
  explicit FormulaArrays(const OpbookComputeArgs& args)
      : dtype(opbook_dtype(args.inputs[0].dtype)) {
    for (int axis = 0; axis < args.inputs[0].ndim; ++axis) count *= args.inputs[0].shape[axis];
    for (int i = 0; i < kInputs; ++i) inputs[i] = args.inputs[i].data;
    for (int i = 0; i < kOutputs; ++i) {
      outputs[i] = args.outputs[i].data;
      req[i] = static_cast<OpReqType>(args.req[i]);
    }
  }

  template <class C>
  __device__ C Load(int input, int64_t i) const {
    const void* data = inputs[input];
    if (dtype == OPBOOK_FLOAT32) return static_cast<const float*>(data)[i];
    if (dtype == OPBOOK_FLOAT64) return static_cast<C>(static_cast<const double*>(data)[i]);
    if (dtype == OPBOOK_FLOAT16) return static_cast<const float16*>(data)[i];
    return static_cast<const bfloat16*>(data)[i];
  }

  template <class C>
  __device__ void Store(int output, int64_t i, C value) const {
    void* data = outputs[output];
    if (dtype == OPBOOK_FLOAT32) return Assign(static_cast<float*>(data)[i], req[output], value);
    if (dtype == OPBOOK_FLOAT64) return Assign(static_cast<double*>(data)[i], req[output], value);
    if (dtype == OPBOOK_FLOAT16) return Assign(static_cast<float16*>(data)[i], req[output], value);
    Assign(static_cast<bfloat16*>(data)[i], req[output], value);
  }

  int dtype;
  int64_t count = 1;
  const void* inputs[kInputs];  // null where absent
  void* outputs[kOutputs];
  OpReqType req[kOutputs];
};

// Each body reads all its inputs at one index before it writes there, so it can work in place.
template <class Formula, class Param, size_t... kIs>
struct FormulaLaunches {
  using At = Pointwise<Formula, Param, kIs...>;
  static constexpr int kArity = sizeof...(kIs);

  template <class C>
  struct Value {
    Param p;
    FormulaArrays<kArity, 1> arrays;
    __device__ void operator()(int64_t i) const {
      const C x[] = {arrays.template Load<C>(kIs, i)...};
      arrays.Store(0, i, At::Value(p, x));
    }
  };

  template <class C>
  struct Slopes {
    Param p;
    FormulaArrays<kArity + 1, kArity> arrays;
    __device__ void operator()(int64_t i) const {
      const C x[] = {arrays.template Load<C>(kIs, i)...};
      const C dy = arrays.template Load<C>(kArity, i);
      (arrays.Store(kIs, i, dy * At::template Slope<kIs>(p, x)), ...);
    }
  };

  // The inputs are x..., dy, and the gradient that reached each dx, where one did.
  struct Curvatures {
    Param p;
    FormulaArrays<2 * kArity + 1, kArity + 1> arrays;
    __device__ void operator()(int64_t i) const {
      double in[2 * kArity + 1], first = 0, second = 0;
      for (int k = 0; k <= 2 * kArity; ++k) {
        in[k] = arrays.inputs[k] ? arrays.template Load<double>(k, i) : 0;
      }
      for (int by = 0; by < kArity; ++by) {
        At::Curvature(p, in, in + kArity + 1, by, &first, &second);
        arrays.Store(by, i, second * in[kArity]);
      }
      arrays.Store(kArity, i, first);
    }
  };

  template <class Body>
  static void Launch(const void* params, const OpbookComputeArgs& args) {
    const Body body{*static_cast<const Param*>(params), decltype(Body::arrays)(args)};
    LaunchForEach(static_cast<cudaStream_t>(args.stream), body.arrays.count, body);
  }

  static void Forward(const void* params, const OpbookComputeArgs& args) {
    (args.inputs[0].dtype.bits == 64 ? Launch<Value<double>> : Launch<Value<float>>)(params, args);
  }
  static void Backward(const void* params, const OpbookComputeArgs& args) {
    (args.inputs[0].dtype.bits == 64 ? Launch<Slopes<double>> : Launch<Slopes<float>>)(params,
                                                                                       args);
  }
  static void Curvature(const void* params, const OpbookComputeArgs& args) {
    Launch<Curvatures>(params, args);
  }
};

}  // namespace opbook::detail

#endif  // OPBOOK_FORMULA_CUDA_H_

// Makes three ops of a formula's loops: the op, its gradient, and the gradient of that.
#include <algorithm>

#include "support.h"

namespace opbook::detail {
namespace {

// Work that cannot go straight to the caller's arrays passes through blocks that stay in cache.
constexpr int64_t kBlock = 512;
constexpr int kMaxArrays = 2 * kMaxFormulaInputs + 1;

const void* ParamsOf(const OpbookComputeArgs& args) {
  static const NoParams none;
  const void* params = AttrsOf(args.node).parsed.detail_address();
  return params ? params : &none;
}

template <class T>
T* Elements(const OpbookTensor& tensor, int64_t start) {
  return static_cast<T*>(tensor.data) + start;
}

template <class From, class To>
void Convert(const From* from, To* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
}

template <class From, class To>
void Store(const From* from, To* to, int64_t count, int req) {
  if (req == kAddTo) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(to[i] + from[i]);
  } else if (req != kNullOp) {
    Convert(from, to, count);
  }
}

template <class T>
void RunLoop(FormulaLoop loop, const OpbookComputeArgs& args, int64_t begin, int64_t end) {
  using C = ComputeType<T>;
  constexpr bool kWidens = !std::is_same_v<T, C>;
  const auto is_direct = [&](int output) {
    return !kWidens && (args.req[output] == kWriteTo || args.req[output] == kWriteInplace);
  };
  bool all_direct = true;
  for (int i = 0; i < args.num_outputs; ++i) all_direct &= is_direct(i);

  const int64_t step = all_direct ? end - begin : kBlock;
  const std::unique_ptr<C[]> blocks(
      all_direct ? nullptr : new C[(args.num_inputs + args.num_outputs) * kBlock]);
  const void* inputs[kMaxArrays];
  void* outputs[kMaxArrays];
  for (int64_t start = begin; start < end; start += step) {
    const int64_t count = std::min(step, end - start);
    for (int i = 0; i < args.num_inputs; ++i) {
      inputs[i] = Elements<T>(args.inputs[i], start);
      if constexpr (kWidens) {
        C* block = &blocks[(args.num_outputs + i) * kBlock];
        Convert(static_cast<const T*>(inputs[i]), block, count);
        inputs[i] = block;
      }
    }
    for (int i = 0; i < args.num_outputs; ++i) {
      outputs[i] = Elements<T>(args.outputs[i], start);
      if (!is_direct(i)) outputs[i] = &blocks[i * kBlock];
    }
    loop(ParamsOf(args), inputs, outputs, count);
    for (int i = 0; i < args.num_outputs; ++i) {
      if (is_direct(i)) continue;
      Store(&blocks[i * kBlock], Elements<T>(args.outputs[i], start), count, args.req[i]);
    }
  }
}

// The inputs are x..., dy, and then the gradient that reached each dx, where one did. The outputs
// are the gradients of x... and dy. It works in double, an element at a time.
template <class T>
void RunCurvature(const FormulaKernels& kernels, const OpbookComputeArgs& args, int64_t begin,
                  int64_t end) {
  const int arity = args.num_outputs - 1;
  for (int64_t at = begin; at < end; ++at) {
    double in[kMaxArrays];
    for (int i = 0; i < args.num_inputs; ++i) {
      const bool absent = args.inputs[i].ndim == OPBOOK_ABSENT;
      in[i] = absent ? 0.0 : static_cast<double>(*Elements<T>(args.inputs[i], at));
    }
    double first = 0, second = 0;
    for (int by = 0; by < arity; ++by) {
      if (by > 0 && args.req[by] == kNullOp) continue;
      kernels.curvature(ParamsOf(args), in, in + arity + 1, by, &first, &second);
      second *= in[arity];
      Store(&second, Elements<T>(args.outputs[by], at), 1, args.req[by]);
    }
    Store(&first, Elements<T>(args.outputs[arity], at), 1, args.req[arity]);
  }
}

template <int kOrder>
void Compute(void* closure, OpbookComputeArgs& args, OpbookError* error) {
  const auto& kernels = *static_cast<const FormulaKernels*>(closure);
  const TBlob first(args.inputs, "", "");
  const auto piece = [&](int64_t begin, int64_t end) {
    OPBOOK_FLOAT_SWITCH(first.dtype(), T, {
      if constexpr (kOrder == 2) {
        RunCurvature<T>(kernels, args, begin, end);
      } else {
        const FormulaLoop* loops = kOrder == 0 ? kernels.forward : kernels.backward;
        RunLoop<T>(loops[std::is_same_v<T, double>], args, begin, end);
      }
    });
  };
  OpContext(&args, error).ParallelFor(first.Size(), kGrain, piece);
}

template <int kOrder>
void Launch(void* closure, OpbookComputeArgs& args, OpbookError*) {
  static_cast<const FormulaKernels*>(closure)->cuda[kOrder](ParamsOf(args), args);
}

// Both orders alike: the next op takes this one's inputs, and then its outputs' gradients.
NodeEntries Gradient(const Node& node, Span<const NodeEntry> out_grads) {
  NodeEntries arguments(node.inputs.begin(), node.inputs.end());
  arguments.insert(arguments.end(), out_grads.begin(), out_grads.end());
  return node.MakeGradNode(("_backward_" + std::string(node.attrs.op_name())).c_str(), arguments);
}

template <int kOrder>
void Define(OpDraft* op, FormulaKernels* kernels) {
  // The loops read all inputs at one index before they write any output there.
  std::vector<int> pairs;
  for (size_t input = 0; input < op->inputs.size(); ++input) {
    for (size_t output = 0; output < op->outputs.size(); ++output) {
      pairs.insert(pairs.end(), {static_cast<int>(input), static_cast<int>(output)});
    }
  }
  op->Set("FInplaceOption", pairs);
  op->Set("THandlesReq", true);
  if (kernels->curvature) op->Set("FCompute", "cpu", Kernel<Compute<kOrder>>, kernels);
  if (kernels->cuda[kOrder]) op->Set("FCompute", "cuda", Kernel<Launch<kOrder>>, kernels);
}

// The op that computes the gradient of `op`.
OpDraft* NewGradientOp(OpDraft* op, const OpDraft* formula, Role out_grad_role) {
  OpDraft* gradient = NewOp(("_backward_" + op->name).c_str());
  gradient->formula_of = formula;
  gradient->inputs = op->inputs;
  for (const ArrayDraft& output : op->outputs) {
    AddArray(gradient, out_grad_role, (output.name + "_grad").c_str(), kFloatTypes, "(...)");
  }
  for (const ArrayDraft& input : op->inputs) {
    AddArray(gradient, Role::kOutput, (input.name + "_grad").c_str(), kFloatTypes, "(...)");
  }
  SetAttr({op, "FGradient", nullptr}, Gradient);
  return gradient;
}

}  // namespace

void SetFormula(OpDraft* op, const char* const* inputs, int count, const FormulaKernels& kernels) {
  if (!op->inputs.empty() || !op->outputs.empty()) {
    op->Refuse("elementwise() declares the op's arrays itself; remove add_input and add_output");
  }
  for (int i = 0; i < count; ++i) AddArray(op, Role::kInput, inputs[i], kFloatTypes, "(...)");
  AddArray(op, Role::kOutput, "output", kFloatTypes, "(...)");
  op->Set("TFormulaSource", kernels.source);

  OpDraft* first = NewGradientOp(op, op, Role::kInput);
  OpDraft* second = NewGradientOp(first, op, Role::kOptionalInput);
  first->Set("THandlesNullGrads", true);

  auto* shared = new FormulaKernels(kernels);
  Define<0>(op, shared);
  Define<1>(first, shared);
  Define<2>(second, shared);
}

}  // namespace opbook::detail

// Ops that fail, or are wrong, on purpose.
#include <opbook/op.h>

#include <stdexcept>

using namespace opbook;

namespace {

constexpr DType kF64 = DType::kFloat64;

struct Fault {
  std::string at;
  OPBOOK_DECLARE_PARAMETER(Fault) { OPBOOK_DECLARE_FIELD(at).set_default(""); }
};

bool At(const NodeAttrs& attrs, const char* place) { return attrs.parsed.get<Fault>().at == place; }

void ThrowIf(const NodeAttrs& attrs, const char* place) {
  if (At(attrs, place)) throw std::runtime_error(std::string("broke in ") + place);
}

void Kernel(const ForwardCall& call) {
  const NodeAttrs& attrs = call.attrs;
  ThrowIf(attrs, "kernel");
  if (At(attrs, "int")) throw 42;
  if (At(attrs, "memory")) throw std::bad_alloc();
  if (At(attrs, "bytes")) throw std::runtime_error("not UTF-8: \xff");
  if (At(attrs, "dtype")) call.inputs[0].dptr<float>();
  if (At(attrs, "index")) call.inputs[3];
  if (At(attrs, "axis")) call.inputs[0].size(5);
  if (At(attrs, "params")) call.params<int>();
  if (At(attrs, "state")) call.state.get<int>();
  if (At(attrs, "scratch")) call.ctx.TempSpace<float>(4);
  if (At(attrs, "random")) call.ctx.RandomKey();
  if (At(attrs, "allocate")) call.ctx.AllocateOutput(0, {3});
  const double* x = call.inputs[0].dptr<double>();
  double* y = call.outputs[0].dptr<double>();
  const int64_t count = call.inputs[0].Size();
  call.ctx.ParallelFor(count, 1, [&](int64_t begin, int64_t end) {
    if (end == count) ThrowIf(attrs, "worker");
    for (int64_t i = begin; i < end; ++i) y[i] = x[i];
  });
}

// The identity, unless `at` says where to go wrong.
OPBOOK_REGISTER_OP(breaks)
    .set_params<Fault>()
    .set_dtypes(kF64)
    .set_attr<FListInputNames>([](const NodeAttrs& attrs) {
      ThrowIf(attrs, "names");
      return std::vector<std::string>{"data"};
    })
    .set_attr<FInplaceOption>([](const NodeAttrs& attrs) {
      return std::vector<std::pair<int, int>>{{At(attrs, "inplace") ? 7 : 0, 0}};
    })
    .set_attr<FInferShape>([](const NodeAttrs& attrs, Span<TShape> in, Span<TShape> out) {
      ThrowIf(attrs, "shape");
      if (At(attrs, "negative")) out[0] = {-5};
      if (At(attrs, "huge")) out[0] = {int64_t{1} << 50};
      if (At(attrs, "overflow")) out[0] = {int64_t{1} << 40, int64_t{1} << 40};
      if (out[0].ndim() < 0 && !At(attrs, "unsized")) Unify(in[0], out[0]);
    })
    .set_attr<FInferType>([](const NodeAttrs& attrs, Span<DType>, Span<DType>) {
      ThrowIf(attrs, "type");
    })
    .set_forward(Kernel)
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      ThrowIf(node.attrs, "gradient");
      if (At(node.attrs, "too few")) return NodeEntries{};
      if (At(node.attrs, "no such op")) node.MakeNode("nonesuch", {dy[0]});
      if (At(node.attrs, "no entry")) node.MakeNode("multiply", {dy[0], {}});
      if (At(node.attrs, "wild entry")) return NodeEntries{{999}};
      if (At(node.attrs, "summed")) return NodeEntries{node.MakeNode("sum", {dy[0]})};
      return NodeEntries{dy[0]};
    });

void Square(const ForwardCall& call) {
  for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
    call.outputs[0].dptr<double>()[i] =
        call.inputs[0].dptr<double>()[i] * call.inputs[0].dptr<double>()[i];
  }
}

template <int kPercent>
void SquareBackward(const BackwardCall& call) {
  for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
    call.in_grads[0].dptr<double>()[i] =
        kPercent / 50.0 * call.inputs[0].dptr<double>()[i] * call.out_grads[0].dptr<double>()[i];
  }
}

OPBOOK_REGISTER_OP(no_gradient).set_dtypes(kF64).set_forward(Square);
OPBOOK_REGISTER_OP(no_kernel).set_dtypes(kF64);
OPBOOK_REGISTER_OP(undeclared)
    .set_dtypes(kF64)
    .set_forward(Square)
    .set_backward(SquareBackward<100>, {});
OPBOOK_REGISTER_OP(one_percent_off)
    .set_dtypes(kF64)
    .set_forward(Square)
    .set_backward(SquareBackward<101>, {"data"});

OPBOOK_REGISTER_OP(ignores_req)
    .set_dtypes(kF64)
    .set_forward(Square)
    .set_backward(SquareBackward<100>, {"data"})
    .set_attr<THandlesReq>(true);

OPBOOK_REGISTER_OP(unsafe_inplace)
    .set_dtypes(kF64)
    .set_attr<FInplaceOption>([](const NodeAttrs&) {
      return std::vector<std::pair<int, int>>{{0, 0}};
    })
    .set_forward([](const ForwardCall& call) {
      const int64_t count = call.inputs[0].Size();
      for (int64_t i = 0; i < count; ++i) {
        call.outputs[0].dptr<double>()[i] = call.inputs[0].dptr<double>()[count - 1 - i];
      }
    });

// Its gradient is right, but is made of a node whose own gradient is not.
OPBOOK_REGISTER_OP(wrong_second_order)
    .set_dtypes(kF64)
    .set_forward([](const ForwardCall& call) {
      for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
        call.outputs[0].dptr<double>()[i] = std::pow(call.inputs[0].dptr<double>()[i], 3) / 3;
      }
    })
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      return NodeEntries{
          node.MakeNode("multiply", {dy[0], node.MakeNode("one_percent_off", {node.inputs[0]})})};
    });

// exp, whose gradient reads a hidden copy of the result and forgets that it too depends on x.
OPBOOK_REGISTER_OP(drops_hidden_grad)
    .add_input("data", kF64, "(...)")
    .add_output("output", kF64, "(...)")
    .add_hidden_output("slope", kF64, "(...)")
    .set_forward([](const ForwardCall& call) {
      for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
        call.outputs[0].dptr<double>()[i] = call.outputs[1].dptr<double>()[i] =
            Exp(call.inputs[0].dptr<double>()[i]);
      }
    })
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      return NodeEntries{node.MakeNode("multiply", {dy[0], node.outputs[1]})};
    });

}  // namespace

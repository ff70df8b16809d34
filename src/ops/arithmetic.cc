// add, subtract, multiply and divide, with NumPy's broadcasting.
#include <functional>

#include "broadcast.h"

namespace opbook::builtin {
namespace {

void InferBroadcast(const NodeAttrs&, Span<TShape> in, Span<TShape> out) {
  const TShape &a = in[0], &b = in[1];
  if (a.ndim() < 0 || b.ndim() < 0) return;
  TShape shape = TShape::OfRank(std::max(a.ndim(), b.ndim()));
  for (int back = 1; back <= shape.ndim(); ++back) {
    const int64_t x = back <= a.ndim() ? a[-back] : 1, y = back <= b.ndim() ? b[-back] : 1;
    OPBOOK_CHECK(x == y || x == 1 || y == 1 || x == kUnknown || y == kUnknown,
                 "lhs and rhs must have shapes that broadcast together; got ", a, " and ", b);
    shape[-back] = x == 1 ? y : y == 1 ? x : std::max(x, y);
  }
  Unify(shape, out[0]);
}

template <class Function, class T, int kAStep, int kBStep>
void Row(const T* a, const T* b, T* out, int64_t count) {
  OPBOOK_SIMD
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<T>(Function{}(Number<T>(a[i * kAStep]), Number<T>(b[i * kBStep])));
  }
}

template <class Function, class T>
void Apply(const ForwardCall& call) {
  const TBlob &lhs = call.inputs[0], &rhs = call.inputs[1], &output = call.outputs[0];
  const T *a = lhs.dptr<T>(), *b = rhs.dptr<T>();
  T* out = output.dptr<T>();
  const Walk walk(output.shape(), lhs.shape(), rhs.shape());
  const auto row = !walk.a_moves()   ? Row<Function, T, 0, 1>
                   : !walk.b_moves() ? Row<Function, T, 1, 0>
                                     : Row<Function, T, 1, 1>;
  call.ctx.ParallelFor(output.Size(), kGrain, [&](int64_t begin, int64_t end) {
    walk(begin, end, [&](Walk::Run run) { row(a + run.a, b + run.b, out + run.at, run.count); });
  });
}

template <class Function>
void OnNumbers(const ForwardCall& call) {
  BUILTIN_NUMBER_SWITCH(call.outputs[0].dtype(), T, Apply<Function, T>(call));
}

void Divide(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.outputs[0].dtype(), T, Apply<std::divides<>, T>(call));
}

// An input that was broadcast was used many times, so its gradient is a sum.
NodeEntries Unbroadcast(const Node& node, NodeEntry lhs_grad, NodeEntry rhs_grad) {
  return {node.MakeNode("sum_like", {lhs_grad, node.inputs[0]}),
          node.MakeNode("sum_like", {rhs_grad, node.inputs[1]})};
}

NodeEntries AddGradient(const Node& node, Span<const NodeEntry> dy) {
  return Unbroadcast(node, dy[0], dy[0]);
}

NodeEntries SubtractGradient(const Node& node, Span<const NodeEntry> dy) {
  return Unbroadcast(node, dy[0], node.MakeNode("negative", {dy[0]}));
}

NodeEntries MultiplyGradient(const Node& node, Span<const NodeEntry> dy) {
  return Unbroadcast(node, node.MakeNode("multiply", {dy[0], node.inputs[1]}),
                     node.MakeNode("multiply", {dy[0], node.inputs[0]}));
}

NodeEntries DivideGradient(const Node& node, Span<const NodeEntry> dy) {
  const NodeEntry by_lhs = node.MakeNode("divide", {dy[0], node.inputs[1]});
  const NodeEntry scaled = node.MakeNode("multiply", {by_lhs, node.outputs[0]});
  return Unbroadcast(node, by_lhs, node.MakeNode("negative", {scaled}));
}

OpBuilder<> Binary(const char* name, const char* doc, DTypes dtypes) {
  return OpBuilder<>(name)
      .describe(doc)
      .add_input("lhs", dtypes)
      .add_input("rhs", dtypes)
      .add_output("output", dtypes)
      .set_attr<FInferShape>(InferBroadcast)
      .set_attr<FInplaceOption>(
          [](const NodeAttrs&) { return std::vector<std::pair<int, int>>{{0, 0}, {1, 0}}; });
}

[[maybe_unused]] const OpBuilder<> kOps[] = {
    Binary("add", "lhs + rhs, with broadcasting.", kNumberTypes)
        .set_forward(OnNumbers<std::plus<>>)
        .set_attr<FGradient>(AddGradient),
    Binary("subtract", "lhs - rhs, with broadcasting.", kNumberTypes)
        .set_forward(OnNumbers<std::minus<>>)
        .set_attr<FGradient>(SubtractGradient),
    Binary("multiply", "lhs * rhs, with broadcasting.", kNumberTypes)
        .set_forward(OnNumbers<std::multiplies<>>)
        .set_attr<FGradient>(MultiplyGradient),
    Binary("divide", "lhs / rhs, with broadcasting.", kFloatTypes)
        .set_forward(Divide)
        .set_attr<FGradient>(DivideGradient),
};

}  // namespace
}  // namespace opbook::builtin

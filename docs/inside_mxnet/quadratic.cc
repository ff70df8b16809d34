// quadratic with MXNet's own registry, built outside MXNet's source tree. See build.sh.
// dmlc/logging.h must come first, or a failed CHECK aborts the process in place of throwing.
#include <dmlc/logging.h>
#include <dmlc/parameter.h>
#include <mxnet/op_attr_types.h>
#include <nnvm/op.h>
#include <nnvm/op_attr_types.h>

using namespace mxnet;
using nnvm::NodeAttrs;
using nnvm::NodeEntry;

// [op]
struct BookQuadraticParam : dmlc::Parameter<BookQuadraticParam> {
  double a, b, c;
  DMLC_DECLARE_PARAMETER(BookQuadraticParam) {
    DMLC_DECLARE_FIELD(a).set_default(0).describe("Coefficient of x^2.");
    DMLC_DECLARE_FIELD(b).set_default(0).describe("Coefficient of x.");
    DMLC_DECLARE_FIELD(c).set_default(0).describe("Constant term.");
  }
};
DMLC_REGISTER_PARAMETER(BookQuadraticParam);

static void Parse(NodeAttrs* attrs) {
  BookQuadraticParam param;
  param.Init(attrs->dict);
  attrs->parsed = param;
}

static bool InferShape(const NodeAttrs&, ShapeVector* inputs, ShapeVector* outputs) {
  if (!shape_is_known(inputs->at(0))) inputs->at(0) = outputs->at(0);
  outputs->at(0) = inputs->at(0);
  return shape_is_known(inputs->at(0));
}

static bool InferType(const NodeAttrs&, std::vector<int>* inputs, std::vector<int>* outputs) {
  if (inputs->at(0) == -1) inputs->at(0) = outputs->at(0);
  outputs->at(0) = inputs->at(0);
  return inputs->at(0) != -1;
}

static void Forward(const NodeAttrs& attrs, const OpContext&, const std::vector<TBlob>& inputs,
                    const std::vector<OpReqType>& req, const std::vector<TBlob>& outputs) {
  if (req[0] == kNullOp) return;
  const auto& p = nnvm::get<BookQuadraticParam>(attrs.parsed);
  const float* x = inputs[0].dptr<float>();  // It throws for any other dtype.
  float* y = outputs[0].dptr<float>();
  for (size_t i = 0; i < inputs[0].Size(); ++i) {
    y[i] = (p.a * x[i] + p.b) * x[i] + p.c + (req[0] == kAddTo ? y[i] : 0);
  }
}

static NodeEntry NewNode(const char* op, const std::string& name, std::vector<NodeEntry> inputs,
                         std::unordered_map<std::string, std::string> dict = {}) {
  const nnvm::ObjectPtr node = nnvm::Node::Create();
  node->attrs.op = nnvm::Op::Get(op);
  node->attrs.name = name;
  node->attrs.dict = std::move(dict);
  if (node->op()->attr_parser) node->op()->attr_parser(&node->attrs);
  node->inputs = std::move(inputs);
  return NodeEntry(node);
}

// dx = dy * (2a*x + b), and that slope is another quadratic.
static std::vector<NodeEntry> Gradient(const nnvm::ObjectPtr& node,
                                       const std::vector<NodeEntry>& output_grads) {
  const auto& p = nnvm::get<BookQuadraticParam>(node->attrs.parsed);
  const auto line = BookQuadraticParam{{}, 0, 2 * p.a, p.b}.__DICT__();
  const NodeEntry slope = NewNode("book_quadratic", node->attrs.name + "_slope", node->inputs,
                                  {line.begin(), line.end()});
  return {NewNode("elemwise_mul", node->attrs.name + "_backward", {output_grads[0], slope})};
}

NNVM_REGISTER_OP(book_quadratic)
    .describe("a*x^2 + b*x + c, element by element.")
    .set_num_inputs(1)
    .set_num_outputs(1)
    .add_argument("data", "NDArray-or-Symbol", "The input.")
    .add_arguments(BookQuadraticParam::__FIELDS__())
    .set_attr_parser(Parse)
    .set_attr<FInferShape>("FInferShape", InferShape)
    .set_attr<nnvm::FInferType>("FInferType", InferType)
    .set_attr<FCompute>("FCompute<cpu>", Forward)
    .set_attr<nnvm::FGradient>("FGradient", Gradient);
// [/op]

// mx.library.load calls this. The op has registered itself by then.
extern "C" int initialize(int) { return 1; }

#include <cblas.h>
#include <opbook/op.h>

#include <algorithm>
#include <climits>

using namespace opbook;

// c = a b, where either factor may be transposed first.
static void Product(const TBlob& a, bool flip_a, const TBlob& b, bool flip_b, const TBlob& c) {
  // This BLAS counts in int, and wants a row length of at least 1 even for an empty matrix.
  for (const TBlob& matrix : {a, b}) {
    OPBOOK_CHECK(std::max(matrix.size(0), matrix.size(1)) <= INT_MAX, matrix.name(),
                 " must have sizes below 2^31; got ", matrix.shape());
  }
  const auto row = [](const TBlob& matrix) { return std::max<int>(matrix.size(1), 1); };
  scipy_cblas_sgemm(CblasRowMajor, flip_a ? CblasTrans : CblasNoTrans,
                    flip_b ? CblasTrans : CblasNoTrans, c.size(0), c.size(1),
                    a.size(flip_a ? 0 : 1), 1, a.dptr<float>(), row(a), b.dptr<float>(), row(b), 0,
                    c.dptr<float>(), row(c));
}

static void Forward(const ForwardCall& call) {
  Product(call.inputs[0], false, call.inputs[1], false, call.outputs[0]);
}

static void Backward(const BackwardCall& call) {
  if (call.wants(0)) Product(call.out_grads[0], false, call.inputs[1], true, call.in_grads[0]);
  if (call.wants(1)) Product(call.inputs[0], true, call.out_grads[0], false, call.in_grads[1]);
}

OPBOOK_REGISTER_OP(dense)
    .add_input("data", DType::kFloat32, "(m, k)")
    .add_input("weight", DType::kFloat32, "(k, n)")
    .add_output("output", DType::kFloat32, "(m, n)")
    .set_forward(Forward)
    .set_backward(Backward, /*needs=*/{"data", "weight"});

// Kernels that call ops and functions by name, and kernels to be lent to other ops.
#include <opbook/op.h>

#include <cstring>

using namespace opbook;

struct NameParam {
  std::string callee;
  OPBOOK_DECLARE_PARAMETER(NameParam) { OPBOOK_DECLARE_FIELD(callee); }
};

static const char* Callee(const ForwardCall& call) {
  return call.params<NameParam>().callee.c_str();
}

static void Twice(const ForwardCall& call) {
  const TBlob middle = call.ctx.TempBlob(call.inputs[0].shape(), call.inputs[0].dtype());
  call.ctx.CallOp(Callee(call), {call.inputs[0]}, {middle});
  call.ctx.CallOp(Callee(call), {middle}, {call.outputs[0]});
}

OPBOOK_REGISTER_OP(twice)
    .set_params<NameParam>()
    .set_resources({ResourceRequest::kTempSpace, ResourceRequest::kRandom})
    .set_forward(Twice, kAllDevices);

OPBOOK_REGISTER_OP(again).set_forward([](const ForwardCall& call) {
  call.ctx.CallOp("callers::again", {call.inputs[0]}, {call.outputs[0]});
});

OPBOOK_REGISTER_OP(with_scalar).set_forward([](const ForwardCall& call) {
  call.ctx.CallOp("add_scalar", {call.inputs[0]}, {call.outputs[0]}, {{"scalar", 2.5}});
});

OPBOOK_REGISTER_OP(mapped)
    .set_params<NameParam>()
    .set_dtypes(DType::kFloat64)
    .set_forward([](const ForwardCall& call) {
      for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
        call.outputs[0].dptr<double>()[i] =
            call.ctx.CallFunction(Callee(call), call.inputs[0].dptr<double>()[i]).real();
      }
    });

OPBOOK_REGISTER_OP(everything)
    .set_params<NameParam>()
    .set_dtypes(DType::kFloat64)
    .set_forward([](const ForwardCall& call) {
      const Value result = call.ctx.CallFunction(Callee(call), call.inputs[0], call.outputs[0], 3,
                                                 true, "text", std::vector{0.5, 1.5}, std::nullopt);
      for (const double number : result.reals()) call.outputs[0].dptr<double>()[0] += number;
    });

// Gives -1 if the function fails with "recoverable", and lets any other failure go on.
OPBOOK_REGISTER_OP(careful)
    .set_params<NameParam>()
    .set_dtypes(DType::kFloat64)
    .set_forward([](const ForwardCall& call) {
      try {
        *call.outputs[0].dptr<double>() = call.ctx.CallFunction(Callee(call)).integer();
      } catch (const CallError& error) {
        if (!std::strstr(error.what(), "ValueError: recoverable")) throw;
        *call.outputs[0].dptr<double>() = -1;
      }
    });

OPBOOK_REGISTER_OP(in_a_loop).set_forward([](const ForwardCall& call) {
  call.ctx.ParallelFor(1, 1, [&](int64_t, int64_t) { call.ctx.CallFunction("f"); });
});

OPBOOK_REGISTER_OP(refuses).set_forward([](const ForwardCall&) { OPBOOK_CHECK(false, "no, ", 7); });

// ---- To lend ----

struct ScaleParam {
  double by;
  OPBOOK_DECLARE_PARAMETER(ScaleParam) { OPBOOK_DECLARE_FIELD(by).set_default(1); }
};

static void Scale(const ForwardCall& call, const TBlob& from, const TBlob& to) {
  const double by = call.params<ScaleParam>().by, *x = from.dptr<double>();
  double *y = to.dptr<double>(), *room = call.ctx.TempSpace<double>(from.Size());
  call.ctx.ForEach(from.Size(), OPBOOK_LAMBDA(int64_t i) { y[i] = room[i] = by * x[i]; });
}

OPBOOK_REGISTER_OP(no_gradient)  // <no_gradient>
    .set_params<ScaleParam>()
    .set_dtypes(DType::kFloat64)
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward([](auto& call) { Scale(call, call.inputs[0], call.outputs[0]); }, kAllDevices);

OPBOOK_REGISTER_OP(scale_kernel)
    .set_params<ScaleParam>()
    .set_dtypes(DType::kFloat64)
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward([](auto& call) { Scale(call, call.inputs[0], call.outputs[0]); }, kAllDevices)
    .set_backward([](auto& call) { Scale(call, call.out_grads[0], call.in_grads[0]); }, {},
                  kAllDevices);

OPBOOK_FORMULA(Square, [](const auto& p, auto x) { return p.by * x * x; });
OPBOOK_REGISTER_OP(square_kernel).set_params<ScaleParam>().elementwise({"data"}, Square{});

OPBOOK_REGISTER_OP(counter)
    .set_dtypes(DType::kFloat64)
    .set_state<double>()
    .set_forward([](const ForwardCall& call) {
      *call.outputs[0].dptr<double>() = ++call.state.get<double>();
    });

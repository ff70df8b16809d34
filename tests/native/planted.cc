// x * x, with the fault that `bug` names. With none it is correct.
#include <opbook/op.h>

#include <atomic>
#include <cstdlib>
#include <thread>

using namespace opbook;

namespace {

struct Bug {
  std::string bug;
  OPBOOK_DECLARE_PARAMETER(Bug) { OPBOOK_DECLARE_FIELD(bug).set_default(""); }
};

struct Cache {
  std::vector<double> x;
};

volatile double sink;
volatile bool for_ever = true;

void Forward(const ForwardCall& call) {
  const std::string& bug = call.params<Bug>().bug;
  const int64_t n = call.inputs[0].Size();
  double *x = call.inputs[0].dptr<double>(), *y = call.outputs[0].dptr<double>();
  double* scratch = call.ctx.TempSpace<double>(n);
  std::vector<double>& cached = call.state.get<Cache>().x;
  if (bug != "stale cache" || cached.size() != size_t(n)) cached.assign(x, x + n);
  for (int64_t i = 0; i < n; ++i) {
    scratch[i] = (bug == "dirty scratch" ? scratch[i] : 0) + cached[i];
    y[i] = (bug == "adds to output" ? y[i] : 0) + scratch[i] * scratch[i];
  }
  if (bug == "reads past") sink = x[n];
  if (bug == "reads before") sink = x[-1];
  if (bug == "writes past") y[n] = 0;
  if (bug == "scratch past") scratch[n] = 0;
  if (bug == "first of none") sink = x[0];
  if (bug == "changes input" && n) x[n - 1] += 1;
  if (bug == "aborts") std::abort();
  if (bug == "exits") std::exit(3);
  while (bug == "hangs" && for_ever) std::this_thread::yield();
  for (int64_t i = 0; bug == "float" && i < n; ++i) y[i] = float(y[i]);
  if (bug == "piece offset" || bug == "arrival order") {
    call.ctx.ParallelFor(n, kGrain, [&](int64_t begin, int64_t end) {
      if (bug == "piece offset" && begin > 0) y[begin] += 1;
      if (bug != "arrival order" || end - begin == n) return;
      static std::atomic<int> pieces{0};
      if (++pieces % 7 == 0) y[begin] = std::nextafter(y[begin], 1e9);
    });
  }
}

void Backward(const BackwardCall& call) {
  const std::string& bug = call.params<Bug>().bug;
  const double* x = call.inputs[0].dptr<double>();
  double *dy = call.out_grads[0].dptr<double>(), *dx = call.in_grads[0].dptr<double>();
  const int64_t n = call.inputs[0].Size();
  for (int64_t i = bug == "skips a gradient"; i < n; ++i) dx[i] = 2 * x[i] * dy[i];
  if (bug == "gradient past") dx[n] = 0;
  if (bug == "changes dy" && n) dy[0] = 0;
}

OPBOOK_REGISTER_OP(square)
    .set_params<Bug>()
    .set_dtypes(DType::kFloat64)
    .set_state<Cache>()
    .set_attr<TStateIsCache>(true)
    .set_resources({ResourceRequest::kTempSpace})
    .set_attr<FInferShape>([](const NodeAttrs& attrs, Span<TShape> in, Span<TShape> out) {
      const std::string& bug = attrs.parsed.get<Bug>().bug;
      if (bug == "inference aborts") std::abort();
      if (bug == "guesses" && in[0].ndim() < 0 && out[0].known()) in[0] = {out[0].Size()};
      if (bug != "guesses" || out[0].ndim() < 0) Unify(in[0], out[0]);
    })
    .set_forward(Forward)
    .set_backward(Backward, {"data"});

}  // namespace

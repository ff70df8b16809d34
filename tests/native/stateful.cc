// Ops with state, aux arrays, resources, and outputs that the data sizes.
#include <opbook/op.h>

#include <atomic>
#include <chrono>
#include <thread>

using namespace opbook;

namespace {

constexpr DType kF64 = DType::kFloat64;

std::atomic<int64_t> living{0};

struct Memory {
  Memory() { ++living; }
  ~Memory() { --living; }
  int64_t calls = 0;
  bool is_entered = false;
  std::vector<double> input;
};

OpStatePtr NewMemory(const NodeAttrs&) { return OpStatePtr::Create<Memory>(); }

OPBOOK_REGISTER_OP(living_states)
    .add_output("count", DType::kInt64, "()")
    .set_forward([](const ForwardCall& call) { *call.outputs[0].dptr<int64_t>() = living; });

// Adds the number of calls so far.
OPBOOK_REGISTER_OP(counter).set_dtypes(kF64).set_attr<FCreateOpState>(NewMemory).set_forward(
    [](const ForwardCall& call) {
      auto& memory = call.state.get<Memory>();
      OPBOOK_CHECK(!std::exchange(memory.is_entered, true), "two threads are inside one state");
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      ++memory.calls;
      for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
        call.outputs[0].dptr<double>()[i] = call.inputs[0].dptr<double>()[i] + memory.calls;
      }
      memory.is_entered = false;
    });

// x * x, with x handed to the gradient node through the state.
OPBOOK_REGISTER_OP(square)
    .set_dtypes(kF64)
    .set_attr<FCreateOpState>(NewMemory)
    .set_attr<FStatefulCompute>([](const OpStatePtr& state, const OpContext&, Blobs in, Reqs,
                                   Blobs out) {
      std::vector<double>& x = state.get<Memory>().input;
      x.assign(in[0].dptr<double>(), in[0].dptr<double>() + in[0].Size());
      for (size_t i = 0; i < x.size(); ++i) out[0].dptr<double>()[i] = x[i] * x[i];
    })
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      return node.MakeGradNode("_backward_square", {dy[0]});
    });

OPBOOK_REGISTER_OP(_backward_square)
    .set_dtypes(kF64)
    .set_attr<TIsBackward>(true)
    .set_attr<FStatefulCompute>([](const OpStatePtr& state, const OpContext&, Blobs in, Reqs,
                                   Blobs out) {
      const std::vector<double>& x = state.get<Memory>().input;
      for (size_t i = 0; i < x.size(); ++i)
        out[0].dptr<double>()[i] = 2 * x[i] * in[0].dptr<double>()[i];
    });

// 2 * data. In training, total = 2 * total + data, which shows the order of updates.
OPBOOK_REGISTER_OP(accumulate)
    .add_input("data", kF64, "(...)")
    .add_aux("total", kF64, "(...)", 1)
    .add_output("output", kF64, "(...)")
    .set_forward([](const ForwardCall& call) {
      const int64_t count = call.inputs[0].Size();
      const double* x = call.inputs[0].dptr<double>();
      double* total = call.inputs[1].dptr<double>();
      for (int64_t i = 0; call.ctx.is_train() && i < count; ++i) total[i] = 2 * total[i] + x[i];
      for (int64_t i = 0; i < count; ++i) call.outputs[0].dptr<double>()[i] = 2 * x[i];
    })
    .set_backward(
        [](const BackwardCall& call) {
          OPBOOK_CHECK(call.in_grads[1].absent(), "an aux array was given a gradient");
          for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
            call.in_grads[0].dptr<double>()[i] = 2 * call.out_grads[0].dptr<double>()[i];
          }
        },
        {});

// Multiplies by a number that the key gives. Backward gets that number from the key again.
void ScaleByKey(const OpContext& ctx, const TBlob& from, const TBlob& to) {
  const double factor = 1 + ctx.RandomKey() % 1000003;
  double* staged = ctx.TempSpace<double>(from.Size());
  for (int64_t i = 0; i < from.Size(); ++i) staged[i] = factor * from.dptr<double>()[i];
  for (int64_t i = 0; i < from.Size(); ++i) to.dptr<double>()[i] = staged[i];
}

OPBOOK_REGISTER_OP(scale_by_key)
    .set_dtypes(kF64)
    .set_attr<FResourceRequest>([](const NodeAttrs&) {
      return std::vector{ResourceRequest::kRandom, ResourceRequest::kTempSpace};
    })
    .set_forward([](const ForwardCall& call) {
      ScaleByKey(call.ctx, call.inputs[0], call.outputs[0]);
    })
    .set_backward(
        [](const BackwardCall& call) { ScaleByKey(call.ctx, call.out_grads[0], call.in_grads[0]); },
        {});

struct Draw {
  int64_t first, count, stream;
  OPBOOK_DECLARE_PARAMETER(Draw) {
    OPBOOK_DECLARE_FIELD(first).set_default(0);
    OPBOOK_DECLARE_FIELD(count).set_default(4);
    OPBOOK_DECLARE_FIELD(stream).set_default(0);
  }
};

OPBOOK_REGISTER_OP(draw)
    .set_params<Draw>()
    .add_output("bits", DType::kUInt32, "(n)")
    .add_output("uniform", DType::kFloat32, "(n)")
    .add_output("filled", DType::kFloat32, "(n)")
    .add_output("normal", DType::kFloat32, "(n)")
    .set_resources({ResourceRequest::kRandom})
    .set_attr<FInferShape>([](const NodeAttrs& attrs, Span<TShape>, Span<TShape> out) {
      out[0] = {attrs.parsed.get<Draw>().count};
    })
    .set_forward([](const ForwardCall& call) {
      const Draw p = call.params<Draw>();
      const RandomStream random = call.ctx.Random(p.stream);
      call.ctx.ParallelFor(p.count, 1001, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          call.outputs[0].dptr<uint32_t>()[i] = random.Bits(p.first + i);
          call.outputs[1].dptr<float>()[i] = random.Uniform(p.first + i);
          call.outputs[3].dptr<float>()[i] = random.Normal(p.first + i);
        }
        float* out = call.outputs[2].dptr<float>();
        random.EachUniform(p.first + begin, p.first + end,
                           [=](int64_t i, float u) { out[i - p.first] = u; });
      });
    });

// The address of its scratch memory, which with `first` set it asks for too late.
OPBOOK_REGISTER_OP(scratch_address)
    .set_params<Draw>()
    .add_input("after", DType::kUInt64)
    .add_output("address", DType::kUInt64, "()")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward([](const ForwardCall& call) {
      const Draw p = call.params<Draw>();
      call.ctx.ForEach(p.first, [&](int64_t) { call.ctx.TempSpace<char>(1); });
      char *one = call.ctx.TempSpace<char>(p.count), *two = call.ctx.TempSpace<char>(p.count);
      OPBOOK_CHECK(one + p.count <= two || two + p.count <= one, "two requests overlap");
      *call.outputs[0].dptr<uint64_t>() = reinterpret_cast<uintptr_t>(one);
    });

OPBOOK_REGISTER_OP(positives)
    .add_input("data", kF64, "(n)")
    .add_output("values", kF64, "(k)")
    .add_hidden_output("places", DType::kInt64, "(k)")
    .set_forward([](const ForwardCall& call) {
      const double* x = call.inputs[0].dptr<double>();
      std::vector<int64_t> places;
      for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
        if (x[i] > 0) places.push_back(i);
      }
      for (int output : {0, 1}) call.ctx.AllocateOutput(output, {int64_t(places.size())});
      for (size_t k = 0; k < places.size(); ++k) {
        call.outputs[0].dptr<double>()[k] = x[places[k]];
        call.outputs[1].dptr<int64_t>()[k] = places[k];
      }
    })
    .set_backward(
        [](const BackwardCall& call) {
          double* dx = call.in_grads[0].dptr<double>();
          for (int64_t i = 0; i < call.in_grads[0].Size(); ++i) dx[i] = 0;
          for (int64_t k = 0; k < call.outputs[1].Size(); ++k) {
            dx[call.outputs[1].dptr<int64_t>()[k]] = call.out_grads[0].dptr<double>()[k];
          }
        },
        {"places"});

}  // namespace

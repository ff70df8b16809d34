// Correct ops with optional inputs, lists, several outputs, and mixed dtypes.
#include <opbook/op.h>

#include <chrono>
#include <mutex>
#include <set>
#include <thread>

using namespace opbook;

namespace {

constexpr DType kF64 = DType::kFloat64;

OPBOOK_REGISTER_OP(affine)
    .add_input("data", kFloatTypes, "(..., d)")
    .add_optional_input("bias", kFloatTypes, "(d)")
    .add_input("weight", kFloatTypes, "(d)")
    .add_output("output", kFloatTypes, "(..., d)")
    .set_forward([](const ForwardCall& call) {
      OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
        const T *x = call.inputs[0].dptr<T>(), *w = call.inputs[2].dptr<T>();
        const T* b = call.inputs[1].absent() ? nullptr : call.inputs[1].dptr<T>();
        const int64_t d = call.inputs[2].Size();
        for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
          call.outputs[0].dptr<T>()[i] = x[i] * w[i % d] + (b ? b[i % d] : T(0));
        }
      });
    })
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      const NodeEntry x = node.inputs[0], bias = node.inputs[1], w = node.inputs[2];
      return NodeEntries{node.MakeNode("affine", {dy[0], {}, w}),
                         bias ? node.MakeNode("sum_like", {dy[0], bias}) : NodeEntry{},
                         node.MakeNode("sum_like", {node.MakeNode("multiply", {dy[0], x}), w})};
    });

// scale * (items[0] + 2 * items[1] + ...)
OPBOOK_REGISTER_OP(weighted_sum)
    .add_input("scale", kF64, "()")
    .add_input_list("items", kF64, "(...)")
    .add_output("output", kF64, "(...)")
    .set_forward([](const ForwardCall& call) {
      for (int64_t i = 0; i < call.outputs[0].Size(); ++i) {
        double total = 0;
        for (int k = 1; k < call.inputs.size(); ++k) total += k * call.inputs[k].dptr<double>()[i];
        call.outputs[0].dptr<double>()[i] = total * *call.inputs[0].dptr<double>();
      }
    })
    .set_backward(
        [](const BackwardCall& call) {
          double& d_scale = *call.in_grads[0].dptr<double>() = 0;
          for (int64_t i = 0; i < call.outputs[0].Size(); ++i) {
            const double dy = call.out_grads[0].dptr<double>()[i];
            for (int k = 1; k < call.inputs.size(); ++k) {
              call.in_grads[k].dptr<double>()[i] = dy * k * *call.inputs[0].dptr<double>();
              if (call.wants(0)) d_scale += dy * k * call.inputs[k].dptr<double>()[i];
            }
          }
        },
        {"scale", "items"});

// (x * x, 3 * x, x > 0)
OPBOOK_REGISTER_OP(three)
    .add_input("data", kFloatTypes, "(...)")
    .add_output("square", kFloatTypes, "(...)")
    .add_output("triple", kFloatTypes, "(...)")
    .add_output("positive", DType::kInt32, "(...)")
    .set_forward([](const ForwardCall& call) {
      OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
        for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
          const ComputeType<T> x = call.inputs[0].dptr<T>()[i];
          call.outputs[0].dptr<T>()[i] = x * x;
          call.outputs[1].dptr<T>()[i] = 3 * x;
          call.outputs[2].dptr<int32_t>()[i] = x > 0;
        }
      });
    })
    .set_backward(
        [](const BackwardCall& call) {
          OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
            for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
              call.in_grads[0].dptr<T>()[i] =
                  2 * call.inputs[0].dptr<T>()[i] * call.out_grads[0].dptr<T>()[i] +
                  3 * call.out_grads[1].dptr<T>()[i] + call.out_grads[2].dptr<int32_t>()[i];
            }
          });
        },
        {"data"});

// It reads ahead of where it writes, so any alias would show.
OPBOOK_REGISTER_OP(reverse).set_dtypes(kAllTypes).set_forward([](const ForwardCall& call) {
  const int64_t count = call.inputs[0].Size();
  OPBOOK_TYPE_SWITCH(call.inputs[0].dtype(), T, {
    const T* x = call.inputs[0].dptr<T>();
    T* y = call.outputs[0].dptr<T>();
    OPBOOK_CHECK(reinterpret_cast<uintptr_t>(x) % sizeof(T) == 0, "unaligned input");
    OPBOOK_CHECK(reinterpret_cast<uintptr_t>(y) % sizeof(T) == 0, "unaligned output");
    for (int64_t i = 0; i < count; ++i) y[i] = x[count - 1 - i];
  });
});

struct CountParam {
  int count;
  OPBOOK_DECLARE_PARAMETER(CountParam) {
    OPBOOK_DECLARE_FIELD(count).set_default(2).set_range(1, 50);
  }
};

std::vector<std::string> Numbered(const char* stem, const NodeAttrs& attrs) {
  std::vector<std::string> names;
  for (int i = 0; i < attrs.parsed.get<CountParam>().count; ++i)
    names.push_back(stem + std::to_string(i));
  return names;
}

// Output i is input i + 1.
OPBOOK_REGISTER_OP(rotate)
    .set_params<CountParam>()
    .set_dtypes(kF64)
    .set_attr<FListInputNames>([](const NodeAttrs& attrs) { return Numbered("x", attrs); })
    .set_attr<FListOutputNames>([](const NodeAttrs& attrs) { return Numbered("y", attrs); })
    .set_attr<FCompute>([](const NodeAttrs&, const OpContext&, Blobs in, Reqs, Blobs out) {
      for (int k = 0; k < in.size(); ++k) {
        for (int64_t i = 0; i < in[0].Size(); ++i) {
          out[k].dptr<double>()[i] = in[(k + 1) % in.size()].dptr<double>()[i];
        }
      }
    });

OPBOOK_REGISTER_OP(take)
    .add_input("data", kF64, "(n)")
    .add_input("index", DType::kInt32 | DType::kInt64, "(...)")
    .add_output("output", kF64, "(...)")
    .set_forward([](const ForwardCall& call) {
      for (int64_t i = 0; i < call.inputs[1].Size(); ++i) {
        const TBlob& index = call.inputs[1];
        const int64_t at =
            index.dtype() == DType::kInt32 ? index.dptr<int32_t>()[i] : index.dptr<int64_t>()[i];
        OPBOOK_CHECK(at >= 0 && at < call.inputs[0].Size(), "index must be below ",
                     call.inputs[0].Size(), "; got ", at);
        call.outputs[0].dptr<double>()[i] = call.inputs[0].dptr<double>()[at];
      }
    })
    .set_backward(
        [](const BackwardCall& call) {
          double* dx = call.in_grads[0].dptr<double>();
          for (int64_t i = 0; i < call.in_grads[0].Size(); ++i) dx[i] = 0;
          for (int64_t i = 0; i < call.inputs[1].Size(); ++i) {
            dx[call.inputs[1].dptr<int64_t>()[i]] += call.out_grads[0].dptr<double>()[i];
          }
        },
        {"index"});

// How many threads take part in a long loop.
OPBOOK_REGISTER_OP(count_threads)
    .add_output("count", DType::kInt64, "()")
    .set_forward([](const ForwardCall& call) {
      std::mutex mutex;
      std::set<std::thread::id> seen;
      call.ctx.ParallelFor(64, 1, [&](int64_t, int64_t) {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
        const std::lock_guard lock(mutex);
        seen.insert(std::this_thread::get_id());
      });
      *call.outputs[0].dptr<int64_t>() = seen.size();
    });

// Gives 1 if another thread sets the flag within ten seconds, which takes the GIL.
OPBOOK_REGISTER_OP(wait_for)
    .add_aux("flags", DType::kInt32, "(2)", 0)
    .add_output("seen", DType::kInt32, "()")
    .set_forward([](const ForwardCall& call) {
      int32_t* flags = call.inputs[0].dptr<int32_t>();
      __atomic_store_n(flags, 1, __ATOMIC_SEQ_CST);
      for (int i = 0; i < 10000 && !__atomic_load_n(flags + 1, __ATOMIC_SEQ_CST); ++i) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      *call.outputs[0].dptr<int32_t>() = flags[1];
    });

OPBOOK_REGISTER_OP(nested_loops)
    .add_input("data", kF64, "(n, m)")
    .add_output("output", kF64, "(n, m)")
    .set_forward([](const ForwardCall& call) {
      const int64_t width = call.inputs[0].size(1);
      const double* x = call.inputs[0].dptr<double>();
      double* y = call.outputs[0].dptr<double>();
      call.ctx.ParallelFor(call.inputs[0].size(0), 1, [&](int64_t begin, int64_t end) {
        const int64_t first = begin * width;
        call.ctx.ForEach((end - begin) * width,
                         [=](int64_t i) { y[first + i] = 2 * x[first + i]; });
      });
    });

}  // namespace

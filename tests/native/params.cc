// Ops that report what their parameter structs received.
#include <opbook/op.h>

using namespace opbook;

namespace {

enum class Mode { kSum = 10, kMax = 20 };

struct Everything {
  float f32;
  double f64;
  int32_t i32;
  int64_t i64;
  bool flag;
  std::string text;
  Mode mode;
  int level;
  TShape kernel;
  std::vector<int> axes;
  std::vector<double> scales;
  std::optional<int> maybe_int;
  std::optional<float> maybe_float;
  std::optional<bool> maybe_flag;
  std::optional<Mode> maybe_mode;
  std::optional<TShape> maybe_shape;
  double lambda, key;

  OPBOOK_DECLARE_PARAMETER(Everything) {
    OPBOOK_DECLARE_FIELD(f32).set_default(0.5f).set_range(0.1f, 1).describe("A fraction.");
    OPBOOK_DECLARE_FIELD(f64).set_default(0.1);
    OPBOOK_DECLARE_FIELD(i32).set_default(3).set_lower_bound(-5);
    OPBOOK_DECLARE_FIELD(i64).set_default(4);
    OPBOOK_DECLARE_FIELD(flag).set_default(false);
    OPBOOK_DECLARE_FIELD(text).set_default("abc");
    OPBOOK_DECLARE_FIELD(mode)
        .set_default(Mode::kMax)
        .add_enum("sum", Mode::kSum)
        .add_enum("max", Mode::kMax);
    OPBOOK_DECLARE_FIELD(level).add_enum("low", 1).add_enum("high", 2).set_default(1);
    OPBOOK_DECLARE_FIELD(kernel).set_default({3, 5}).set_expect_ndim(2).set_lower_bound(1);
    OPBOOK_DECLARE_FIELD(axes).set_default({});
    OPBOOK_DECLARE_FIELD(scales).set_default({0.5, 2});
    OPBOOK_DECLARE_FIELD(maybe_int).set_default(std::nullopt);
    OPBOOK_DECLARE_FIELD(maybe_float).set_default(1.5f);
    OPBOOK_DECLARE_FIELD(maybe_flag).set_default(std::nullopt);
    OPBOOK_DECLARE_FIELD(maybe_mode).add_enum("sum", Mode::kSum).set_default(std::nullopt);
    OPBOOK_DECLARE_FIELD(maybe_shape).set_default(std::nullopt);
    OPBOOK_DECLARE_FIELD(lambda).set_default(7);
    OPBOOK_DECLARE_FIELD(key).set_default(8);
  }
};

// Each item counts with its place, so that order matters.
template <class Items>
double Weighted(const Items& items) {
  double total = 0, place = 1;
  for (const auto item : items) total += item * place++;
  return total;
}

OPBOOK_REGISTER_OP(echo)
    .describe("One number for each field; -1 for None.")
    .set_params<Everything>()
    .add_output("fields", DType::kFloat64, "(18)")
    .set_forward([](const ForwardCall& call) {
      const auto& p = call.params<Everything>();
      double* out = call.outputs[0].dptr<double>();
      for (const double field :
           {double(p.f32), p.f64, double(p.i32), double(p.i64 % 1000003), double(p.flag),
            double(p.text.size()), double(p.mode), double(p.level), Weighted(p.kernel),
            Weighted(p.axes), Weighted(p.scales), double(p.maybe_int.value_or(-1)),
            double(p.maybe_float.value_or(-1)), p.maybe_flag ? double(*p.maybe_flag) : -1,
            p.maybe_mode ? double(*p.maybe_mode) : -1,
            p.maybe_shape ? Weighted(*p.maybe_shape) : -1, p.lambda, p.key}) {
        *out++ = field;
      }
    });

struct Required {
  int count;
  TShape shape;
  OPBOOK_DECLARE_PARAMETER(Required) {
    OPBOOK_DECLARE_FIELD(count).set_range(1, 9);
    OPBOOK_DECLARE_FIELD(shape).set_default({2});
  }
};

OPBOOK_REGISTER_OP(tell_dict).set_params<Required>().set_forward([](const ForwardCall& call) {
  std::string text;
  for (const auto& [name, value] : call.attrs.dict()) text += name + "=" + value + ";";
  OPBOOK_CHECK(false, text);
});

}  // namespace

// OPBOOK_REGISTER_OP: how a source file adds an op to its library.
//
// The macro declares a static variable, and the calls chained to it fill in a table while the
// library loads. A mistake in them is reported by opbook.build or opbook.load.
#ifndef OPBOOK_REGISTRY_H_
#define OPBOOK_REGISTRY_H_

#include <opbook/attributes.h>
#include <opbook/formula.h>
#include <opbook/forward_backward.h>
#include <opbook/param.h>

// Adds an op of that name to the library, and gives its OpBuilder.
#define OPBOOK_REGISTER_OP(name) \
  [[maybe_unused]] static const auto opbook_registered_##name = ::opbook::OpBuilder<>(#name)

// Adds CUDA kernels, in a .cu file, to an op that another source of the library registers.
#define OPBOOK_EXTEND_OP(name) \
  [[maybe_unused]] static const auto name##_is_extended = ::opbook::CudaKernels(#name)

namespace opbook {

// In place of "cpu" or "cuda": the function serves both, because its loops are OPBOOK_LAMBDAs.
#if defined(__CUDACC__)
constexpr const char* kAllDevices = "cpu,cuda";
#else
// In place of "cpu" or "cuda": the function serves both. The build for a GPU adds "cuda" to this.
constexpr const char* kAllDevices = "cpu";
#endif

namespace detail {

enum class Role { kInput, kOptionalInput, kInputList, kAux, kOutput, kHiddenOutput };

OpDraft* NewOp(const char* name, const char* file = nullptr, int line = 0);
OpDraft* NewExtension(const char* name);
void Describe(OpDraft* op, const char* text);
void SetParams(OpDraft* op, ParamStruct params);
void SetDTypes(OpDraft* op, DTypes dtypes);
void SetResources(OpDraft* op, std::initializer_list<ResourceRequest> resources);
void AddArray(OpDraft* op, Role role, const char* name, DTypes dtypes, const char* shape,
              double initial_value = 0);
void SetFormula(OpDraft* op, const char* const* inputs, int count, const FormulaKernels& kernels);
void SetForward(OpDraft* op, const char* device, void (*forward)(const ForwardCall&));
void SetBackward(OpDraft* op, const char* device, void (*backward)(const BackwardCall&),
                 std::initializer_list<const char*> needs);
// Adds to an attribute that lists inputs. `method` is the builder's, for messages.
void ListInputs(OpDraft* op, const char* attribute, const char* method,
                std::initializer_list<const char*> names);
void SetBatchAxes(OpDraft* op, std::initializer_list<const char*> axes);
void MakeUfunc(OpDraft* op);

template <class Struct>
ParamStruct ParamStructOf() {
  return {[] { return Any::Create<Struct>(); },
          [](void* sample, FieldList& fields) {
            static_cast<Struct*>(sample)->OpbookDeclareFields(fields);
          }};
}

struct AttrKey {
  OpDraft* op;
  const char* name;
  const char* device;
};
// One overload for each type of attribute.
void SetAttr(AttrKey key, bool flag);
void SetAttr(AttrKey key, FListInputNames::Type function);
void SetAttr(AttrKey key, FNumVisibleOutputs::Type function);
void SetAttr(AttrKey key, FMutateInputs::Type function);
void SetAttr(AttrKey key, FInplaceOption::Type function);
void SetAttr(AttrKey key, FResourceRequest::Type function);
void SetAttr(AttrKey key, FInferShape::Type function);
void SetAttr(AttrKey key, FInferType::Type function);
void SetAttr(AttrKey key, FCompute::Type function);
void SetAttr(AttrKey key, FCreateOpState::Type function);
void SetAttr(AttrKey key, FStatefulCompute::Type function);
void SetAttr(AttrKey key, FGradient::Type function);

}  // namespace detail

// What OPBOOK_EXTEND_OP gives. All else about the op, such as its resources and what backward
// needs, is the same on every device, and is stated where it is registered.
class CudaKernels {
 public:
  explicit CudaKernels(const char* name) : op_(detail::NewExtension(name)) {}

  // A function that runs on the CPU, and launches the kernels.
  CudaKernels set_forward(void (*forward)(const ForwardCall&)) const {
    detail::SetForward(op_, "cuda", forward);
    return *this;
  }
  // The same, for backward.
  CudaKernels set_backward(void (*backward)(const BackwardCall&)) const {
    detail::SetBackward(op_, "cuda", backward, {});
    return *this;
  }
  // The state for calls on the GPU, in place of the op's own.
  template <class State>
  CudaKernels set_state() const {
    return set_attr<FCreateOpState>([](const NodeAttrs&) { return OpStatePtr::Create<State>(); });
  }
  // Sets FCompute, FStatefulCompute or FCreateOpState for the GPU.
  template <class Attribute>
  CudaKernels set_attr(typename Attribute::Type value) const {
    static_assert(std::is_same_v<Attribute, FCompute> ||
                      std::is_same_v<Attribute, FCreateOpState> ||
                      std::is_same_v<Attribute, FStatefulCompute>,
                  "only FCompute, FStatefulCompute and FCreateOpState can differ on the GPU");
    detail::SetAttr({op_, Attribute::kDetailName, "cuda"}, value);
    return *this;
  }

 private:
  detail::OpDraft* op_;
};

// What OPBOOK_REGISTER_OP gives. Each method adds one fact to the op, and the calls chain.
template <class Param = detail::NoParams>
class OpBuilder {
 public:
  explicit OpBuilder(const char* name, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE())
      : op_(detail::NewOp(name, file, line)) {}

  // The first paragraph of the op's docstring.
  OpBuilder describe(const char* text) const {
    detail::Describe(op_, text);
    return *this;
  }

  // The op's parameter struct. Call it before elementwise().
  template <class Struct>
  OpBuilder<Struct> set_params() const {
    detail::SetParams(op_, detail::ParamStructOf<Struct>());
    return OpBuilder<Struct>(op_);
  }

  // ---- Form 1 ----

  // Makes the op apply an OPBOOK_FORMULA to inputs of one shape and one float dtype.
  template <class Formula, size_t kCount>
  OpBuilder elementwise(const char* const (&inputs)[kCount], Formula) const {
    const auto indices = std::make_index_sequence<kCount>();
    detail::SetFormula(op_, inputs, kCount, detail::MakeFormulaKernels<Formula, Param>(indices));
    return *this;
  }

  // After elementwise(): the inputs broadcast, and their dtypes are promoted, as in NumPy.
  OpBuilder as_ufunc() const {
    detail::MakeUfunc(op_);
    return *this;
  }

  // ---- Arrays, for forms 2 and 3 ----
  //
  // `shape` is a pattern such as "(n, 3)" or "(..., d)". A name stands for the same size wherever
  // it appears in the op, "..." for the same run of sizes, and "_" for any size. "" states nothing.
  // A size may be computed, as in "(n + 1, p.width)", and conditions may follow: "(d), d % 2 == 0".

  // An input, in one of these dtypes. `shape` is a pattern, as in "(..., d)".
  OpBuilder add_input(const char* name, DTypes dtypes, const char* shape = "") const {
    return Add(detail::Role::kInput, name, dtypes, shape);
  }
  // The caller may pass None, or leave it out. It keeps its place, and is absent().
  OpBuilder add_optional_input(const char* name, DTypes dtypes, const char* shape = "") const {
    return Add(detail::Role::kOptionalInput, name, dtypes, shape);
  }
  // One or more arrays, after all other inputs.
  OpBuilder add_input_list(const char* name, DTypes dtypes, const char* shape = "") const {
    return Add(detail::Role::kInputList, name, dtypes, shape);
  }
  // An array, after the inputs, that the op changes in place and that has no gradient.
  OpBuilder add_aux(const char* name, DTypes dtypes, const char* shape, double initial) const {
    detail::AddArray(op_, detail::Role::kAux, name, dtypes, shape, initial);
    return *this;
  }
  // An output, which the runtime allocates.
  OpBuilder add_output(const char* name, DTypes dtypes, const char* shape = "") const {
    return Add(detail::Role::kOutput, name, dtypes, shape);
  }
  // An output, after the others, that only backward sees.
  OpBuilder add_hidden_output(const char* name, DTypes dtypes, const char* shape = "") const {
    return Add(detail::Role::kHiddenOutput, name, dtypes, shape);
  }
  // The dtypes of the arrays that were not declared by the calls above. Default: float32, float64.
  OpBuilder set_dtypes(DTypes dtypes) const {
    detail::SetDTypes(op_, dtypes);
    return *this;
  }

  // These inputs have no gradient. Backward leaves theirs alone, and nobody is given it.
  OpBuilder set_no_grad(std::initializer_list<const char*> inputs) const {
    detail::ListInputs(op_, "FNoGradInputs", "set_no_grad", inputs);
    return *this;
  }
  // The kernel writes into these inputs. The op then has no gradient, and needs no output.
  OpBuilder set_written(std::initializer_list<const char*> inputs) const {
    detail::ListInputs(op_, "FWrittenInputs", "set_written", inputs);
    return *this;
  }
  // Every kernel takes these as they lie, and reads them through TBlob::offsets() or stride().
  // "output_grad" names the gradient of the output "output".
  OpBuilder set_strided(std::initializer_list<const char*> arrays) const {
    detail::ListInputs(op_, "FStridedInputs", "set_strided", arrays);
    return *this;
  }
  // The same, but the last axis is still contiguous.
  OpBuilder set_strided_rows(std::initializer_list<const char*> arrays) const {
    detail::ListInputs(op_, "FStridedRowInputs", "set_strided_rows", arrays);
    return *this;
  }
  // Along these axes of its patterns the op works on each index alone, so a host may split or join
  // calls there. An input that lacks the axis is shared by every index.
  OpBuilder set_batch_axes(std::initializer_list<const char*> axes = {"..."}) const {
    detail::SetBatchAxes(op_, axes);
    return *this;
  }

  // ---- Form 2 ----

  // The function that computes the outputs.
  OpBuilder set_forward(void (*forward)(const ForwardCall&), const char* device = "cpu") const {
    detail::SetForward(op_, device, forward);
    return *this;
  }
  // `needs` names the inputs and outputs whose values backward reads. Nothing else is kept for it.
  OpBuilder set_backward(void (*backward)(const BackwardCall&),
                         std::initializer_list<const char*> needs,
                         const char* device = "cpu") const {
    detail::SetBackward(op_, device, backward, needs);
    return *this;
  }

  // Short for an FCreateOpState that makes a State from nothing.
  template <class State>
  OpBuilder set_state() const {
    return set_attr<FCreateOpState>([](const NodeAttrs&) { return OpStatePtr::Create<State>(); });
  }
  // Short for an FResourceRequest that no parameter changes.
  OpBuilder set_resources(std::initializer_list<ResourceRequest> resources) const {
    detail::SetResources(op_, resources);
    return *this;
  }

  // ---- Form 3 ----

  // Sets one attribute of attributes.h, replacing any earlier value. `device` matters to kernels.
  template <class Attribute>
  OpBuilder set_attr(typename Attribute::Type value, const char* device = "cpu") const {
    detail::SetAttr({op_, Attribute::kDetailName, device}, value);
    return *this;
  }

 private:
  template <class>
  friend class OpBuilder;

  explicit OpBuilder(detail::OpDraft* op) : op_(op) {}

  OpBuilder Add(detail::Role role, const char* name, DTypes dtypes, const char* shape) const {
    detail::AddArray(op_, role, name, dtypes, shape);
    return *this;
  }

  detail::OpDraft* op_;
};

}  // namespace opbook

#endif  // OPBOOK_REGISTRY_H_

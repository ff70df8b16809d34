// The C functions that mx.library.load looks for, in version 11 of MXNet's extension interface.
//
// MXNet never calls the function pointers that it is given for an op. It only hands them back, so
// here each of them is the op's OpbookOp, and one set of functions serves every op.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>

#include "mxnet_call.h"

#define EXPORT extern "C" OPBOOK_EXPORT

using namespace opbook::mxnet;

namespace {

using Texts = const char* const*;
enum { kFail = 0, kSuccess = 1 };

struct Entry {
  std::string name;
  const OpbookOp* op;
};
std::deque<Entry> entries;
thread_local std::string message;

template <class Body>
int Attempt(const Body& body) noexcept {
  try {
    body();
    return kSuccess;
  } catch (const std::exception& error) {
    message = error.what();
    return kFail;
  }
}

// MXNet frees it with _opCallFree.
template <class T>
T* Copy(const T* items, size_t count) {
  void* copy = std::malloc(count * sizeof(T) + 1);
  if (!copy) throw std::bad_alloc();
  return static_cast<T*>(count ? std::memcpy(copy, items, count * sizeof(T)) : copy);
}

void CopyShapes(const std::vector<unsigned>* shapes, int count, unsigned*** sizes, int** ranks) {
  std::vector<unsigned*> pointers;
  std::vector<int> counts;
  for (int i = 0; i < count; ++i) {
    pointers.push_back(Copy(shapes[i].data(), shapes[i].size()));
    counts.push_back(shapes[i].size());
  }
  *sizes = Copy(pointers.data(), count);
  *ranks = Copy(counts.data(), count);
}

std::vector<OpbookTensor> Tensors(const int64_t** shapes, int* ranks, void** data, int* types,
                                  int count) {
  std::vector<OpbookTensor> tensors;
  for (int i = 0; i < count; ++i)
    tensors.push_back(Describe(data[i], types[i], ranks[i], shapes[i]));
  return tensors;
}

void CheckCount(const Node& node, int count) {
  if (count != node.num_inputs()) {
    node.Refuse("takes " + std::to_string(node.num_inputs()) +
                " inputs, unless num_args says otherwise; got " + std::to_string(count));
  }
}

}  // namespace

EXPORT int _opVersion() { return 11; }

EXPORT int initialize(int) {
  const int status = Attempt([] {
    Dl_info self{};
    dladdr(&entries, &self);
    Check(opbook_load(self.dli_fname, OPBOOK_MXNET_LIBRARY));
    const OpbookLibrary& library = *opbook_library();
    if (!entries.empty()) return;  // It has been loaded before.
    for (int i = 0; i < library.num_ops; ++i) {
      const OpbookOp* op = library.ops[i];
      if (op->name[0] != '_') entries.push_back({OPBOOK_MXNET_PREFIX + std::string(op->name), op});
    }
  });
  if (status == kFail) std::fprintf(stderr, "opbook: %s\n", message.c_str());
  return status;
}

// MXNet shows every message that there is, so only the last is kept.
EXPORT int _msgSize() { return !message.empty(); }
EXPORT void _msgGet(int, const char** text) { *text = message.c_str(); }
EXPORT void _opCallFree(void* memory) { std::free(memory); }
EXPORT int _opRegSize() { return entries.size(); }

// Every op is one with state, which is how a call's key and hidden outputs reach its backward.
EXPORT void _opRegGet(int index, const char** name, int* is_subgraph, Texts*, void*,
                      int* num_forward, Texts*, void*, int* num_backward, Texts* devices,
                      const OpbookOp* const** create, int* num_create, const OpbookOp** parse,
                      const OpbookOp** infer_type, const OpbookOp** infer_storage,
                      const OpbookOp** infer_shape, const OpbookOp** mutate) {
  static const char* const kDevices[] = {"cpu"};
  const Entry& entry = entries[index];
  *name = entry.name.c_str();
  *is_subgraph = *num_forward = *num_backward = 0;
  *devices = kDevices;
  *create = &entry.op;
  *num_create = 1;
  *parse = *infer_type = *infer_storage = *infer_shape = *mutate = entry.op;
}

EXPORT int _opCallParseAttrs(const OpbookOp* op, Texts keys, Texts values, int count,
                             int* num_inputs, int* num_outputs) {
  return Attempt([&] {
    const Node node(*op, {keys, values, count});
    *num_inputs = node.num_inputs();
    *num_outputs = node.num_outputs();
  });
}

EXPORT int _opCallInferShape(const OpbookOp* op, Texts keys, Texts values, int count,
                             unsigned** sizes, int* ranks, int num_inputs, unsigned*** input_sizes,
                             int** input_ranks, unsigned*** output_sizes, int** output_ranks,
                             int num_outputs) {
  return Attempt([&] {
    const Node node(*op, {keys, values, count});
    CheckCount(node, num_inputs);
    std::vector<std::vector<unsigned>> shapes(num_inputs + num_outputs);
    for (int i = 0; i < num_inputs; ++i)
      shapes[i].assign(sizes[i], sizes[i] + std::max(ranks[i], 0));
    node.InferShapes(shapes);
    CopyShapes(shapes.data(), num_inputs, input_sizes, input_ranks);
    CopyShapes(shapes.data() + num_inputs, num_outputs, output_sizes, output_ranks);
  });
}

EXPORT int _opCallInferType(const OpbookOp* op, Texts keys, Texts values, int count, int* inputs,
                            int num_inputs, int* outputs, int num_outputs) {
  return Attempt([&] {
    const Node node(*op, {keys, values, count});
    CheckCount(node, num_inputs);
    std::vector<int> types(inputs, inputs + num_inputs);
    types.resize(num_inputs + num_outputs, -1);
    node.InferTypes(types);
    std::copy_n(types.begin(), num_inputs, inputs);
    std::copy_n(types.begin() + num_inputs, num_outputs, outputs);
  });
}

// 0 is dense, and -1 unknown.
EXPORT int _opCallInferSType(const OpbookOp* op, Texts, Texts, int, int* inputs, int num_inputs,
                             int* outputs, int num_outputs) {
  return Attempt([&] {
    for (int i = 0; i < num_inputs; ++i) {
      if (inputs[i] > 0)
        throw std::runtime_error(op->name +
                                 std::string(": inputs must be dense; got a sparse one"));
      inputs[i] = 0;
    }
    std::fill_n(outputs, num_outputs, 0);
  });
}

EXPORT int _opCallMutateInputs(const OpbookOp* op, Texts keys, Texts values, int count,
                               int** indices, int* num_indices) {
  return Attempt([&] {
    const Node node(*op, {keys, values, count});
    *num_indices = node.traits().num_aux;
    *indices = Copy(node.traits().aux, *num_indices);
  });
}

// MXNet treats the object as one of its CustomStatefulOps, and reads the two flags of that class.
struct Stateful {
  const void* vtable;
  bool ignore_warning, was_created;
  Operator op;
};

EXPORT int _opCallCreateOpState(const OpbookOp* op, Texts keys, Texts values, int count,
                                const char*, int, unsigned**, int*, int, const int*,
                                Stateful** state) {
  return Attempt([&] {
    *state = new Stateful{nullptr, true, true, Operator(Node(*op, {keys, values, count}))};
  });
}

EXPORT void _opCallDestroyOpState(Stateful* state) { delete state; }

EXPORT int _opCallFStatefulCompute(int is_forward, Stateful* state, const int64_t** input_shapes,
                                   int* input_ranks, void** input_data, int* input_types, void*,
                                   void*, void*, int num_inputs, const int64_t** output_shapes,
                                   int* output_ranks, void** output_data, int* output_types, void*,
                                   void*, void*, int num_outputs,
                                   /* allocators, and a stream */ void*, void*, void*, void*, void*,
                                   /* sparse arrays */ void*, void*, void*, void*, void*, void*,
                                   void*, void*, void*, void*, void*, void*, std::mt19937* random,
                                   void*) {
  return Attempt([&] {
    const auto inputs = Tensors(input_shapes, input_ranks, input_data, input_types, num_inputs);
    const auto outputs =
        Tensors(output_shapes, output_ranks, output_data, output_types, num_outputs);
    is_forward ? state->op.Forward(inputs, outputs, *random) : state->op.Backward(inputs, outputs);
  });
}

// There are no plain kernels, partitioners or passes, so the rest are looked up and never called.
EXPORT int _partRegSize() { return 0; }
EXPORT int _passRegSize() { return 0; }
#define NEVER_CALLED(name) \
  EXPORT int name() { return kFail; }
NEVER_CALLED(_opCallFCompute)
NEVER_CALLED(_partRegGetCount)
NEVER_CALLED(_partRegGet)
NEVER_CALLED(_partCallSupportedOps)
NEVER_CALLED(_partCallCreateSelector)
NEVER_CALLED(_partCallSelect)
NEVER_CALLED(_partCallSelectInput)
NEVER_CALLED(_partCallSelectOutput)
NEVER_CALLED(_partCallFilter)
NEVER_CALLED(_partCallReset)
NEVER_CALLED(_partCallReviewSubgraph)
NEVER_CALLED(_passRegGet)
NEVER_CALLED(_passCallGraphPass)

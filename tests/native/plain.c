/* An op library in plain C: twice(data), for float32, with a threaded loop. */
#include <opbook/abi.h>

#ifndef VERSION
#define VERSION OPBOOK_ABI_VERSION
#endif

static int piece(void* closure, int64_t begin, int64_t end, OpbookError* error) {
  const OpbookComputeArgs* args = closure;
  const float* x = args->inputs[0].data;
  float* y = args->outputs[0].data;
  for (int64_t i = begin; i < end; ++i) {
    if (x[i] != x[i]) return error->set(error, OPBOOK_ERROR_VALUE, "data must not hold NaN");
    y[i] = 2 * x[i];
  }
  return OPBOOK_OK;
}

static int compute(void* closure, void* raw, OpbookError* error) {
  const OpbookComputeArgs* args = raw;
  int64_t count = 1;
  (void)closure;
  for (int axis = 0; axis < args->inputs[0].ndim; ++axis) count *= args->inputs[0].shape[axis];
  return args->parallel_for(args, count, 4096, piece, raw, error);
}

static const int64_t only_float32[] = {1 << OPBOOK_FLOAT32};
#define TYPES {.kind = OPBOOK_VALUE_INTS, .count = 1, .as.integers = only_float32}
#define ATTRIBUTE(...) &(const OpbookAttribute){.size = sizeof(OpbookAttribute), __VA_ARGS__}

static const OpbookAttribute* const attributes[] = {
    ATTRIBUTE(.name = "FCompute", .device = "cpu", .function = compute),
    ATTRIBUTE(.name = "FInputTypes", .value = TYPES),
    ATTRIBUTE(.name = "FOutputTypes", .value = TYPES),
    ATTRIBUTE(.name = "FSomethingFromTheFuture", .function = compute),
};
static const OpbookOp twice = {sizeof twice, "twice", "2 * data.", 0, 4, NULL, attributes};
static const OpbookOp* const ops[] = {&twice};
static const OpbookLibrary library = {sizeof library, VERSION, 1, ops, OPBOOK_ISA_TAG, NULL};

const OpbookLibrary* opbook_library(void) { return &library; }

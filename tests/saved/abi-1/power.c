/* An op written against the first abi.h, which is beside it: scale * data^2, a second output that
 * counts its state's calls, and a backward kernel. */
#include <opbook/abi.h>
#include <stdlib.h>

static int64_t size_of(const OpbookTensor* tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; ++axis) count *= tensor->shape[axis];
  return count;
}

static int create(void* closure, void* raw, OpbookError* error) {
  OpbookCreateArgs* args = raw;
  (void)closure;
  args->object = calloc(1, sizeof(int64_t));
  args->destroy = free;
  return args->object ? OPBOOK_OK : error->set(error, OPBOOK_ERROR_MEMORY, "no room for a state");
}

static int infer(void* closure, void* raw, OpbookError* error) {
  OpbookInferArgs* args = raw;
  (void)closure, (void)error;
  args->output_shapes[0] = args->input_shapes[0];
  args->output_shapes[1].ndim = 0;
  return OPBOOK_OK;
}

static int piece(void* closure, int64_t begin, int64_t end, OpbookError* error) {
  const OpbookComputeArgs* args = closure;
  const double *x = args->inputs[0].data, scale = args->node->params[0].as.real;
  for (int64_t i = begin; i < end; ++i) {
    if (x[i] != x[i]) return error->set(error, OPBOOK_ERROR_VALUE, "data must not hold NaN");
    ((double*)args->outputs[0].data)[i] = scale * x[i] * x[i];
  }
  return OPBOOK_OK;
}

static int forward(void* closure, void* raw, OpbookError* error) {
  const OpbookComputeArgs* args = raw;
  (void)closure;
  *(int64_t*)args->outputs[1].data = ++*(int64_t*)args->state;
  return args->parallel_for(args, size_of(args->inputs), 4096, piece, raw, error);
}

static int backward(void* closure, void* raw, OpbookError* error) {
  const OpbookComputeArgs* args = raw;
  const double *dy = args->inputs[0].data, *x = args->inputs[2].data;
  (void)closure, (void)error;
  for (int64_t i = 0; i < size_of(args->outputs); ++i) {
    ((double*)args->outputs[0].data)[i] = 2 * args->node->params[0].as.real * x[i] * dy[i];
  }
  return OPBOOK_OK;
}

static const int64_t types[] = {1 << OPBOOK_FLOAT64, 1 << OPBOOK_INT64}, needs[] = {0, 2};
static const char* const outputs[] = {"output", "calls"};
#define ATTRIBUTE(...) &(const OpbookAttribute){.size = sizeof(OpbookAttribute), __VA_ARGS__}

static const OpbookAttribute* const attributes[] = {
    ATTRIBUTE(.name = "FListOutputNames", .value = {OPBOOK_VALUE_STRINGS, 2, {.strings = outputs}}),
    ATTRIBUTE(.name = "FInputTypes", .value = {OPBOOK_VALUE_INTS, 1, {.integers = types}}),
    ATTRIBUTE(.name = "FOutputTypes", .value = {OPBOOK_VALUE_INTS, 2, {.integers = types}}),
    ATTRIBUTE(.name = "FBackwardNeeds", .value = {OPBOOK_VALUE_INTS, 2, {.integers = needs}}),
    ATTRIBUTE(.name = "FInferShape", .function = infer),
    ATTRIBUTE(.name = "FCreateOpState", .function = create),
    ATTRIBUTE(.name = "FStatefulCompute", .device = "cpu", .function = forward),
    ATTRIBUTE(.name = "FBackward", .device = "cpu", .function = backward),
};
static const OpbookParam scale = {.size = sizeof scale,
                                  .name = "scale",
                                  .type = OPBOOK_PARAM_FLOAT64,
                                  .flags = OPBOOK_PARAM_HAS_DEFAULT,
                                  .default_value = {OPBOOK_VALUE_FLOAT, 0, {.real = 1}}};
static const OpbookParam* const params[] = {&scale};
static const OpbookOp op = {sizeof op, "scaled_square", NULL, 1, 8, params, attributes};
static const OpbookOp* const ops[] = {&op};
static const OpbookLibrary library = {
    sizeof library, OPBOOK_ABI_VERSION, 1, ops, OPBOOK_ISA_TAG, NULL};

const OpbookLibrary* opbook_library(void) { return &library; }

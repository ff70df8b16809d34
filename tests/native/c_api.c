/* The C API from C. Takes the paths of chapter 01's library and of stateful.cc's. */
#include "expect.h"

static const int64_t three = 3;

static OpbookTensor vector(double* data) {
  OpbookTensor tensor = {
      .data = data, .device = {OPBOOK_DEVICE_CPU, 0}, .ndim = 1, .shape = &three};
  tensor.dtype = opbook_data_type(OPBOOK_FLOAT64);
  return tensor;
}

static void test_gradient(const char* name) {
  const OpbookNamedValue params[] = {{"a", {.kind = OPBOOK_VALUE_INT, .as.integer = 2}},
                                     {"b", {.kind = OPBOOK_VALUE_STRING, .as.string = "0.5"}}};
  double x[] = {1, 2, 3}, dy[] = {1, 1, 2}, dx[3];
  const OpbookTensor input = vector(x), out_grad = vector(dy), in_grad = vector(dx);
  OpbookCall call = {.size = sizeof call, .num_inputs = 1, .inputs = &input};
  OpbookHandle* op;
  OpbookResult* result;
  OK(opbook_handle_create(name, params, 2, 1, &op));
  OK(opbook_forward(op, &call, &result));
  EXPECT(((double*)opbook_result_outputs(result)[0].data)[2] == 19.5);
  OK(opbook_backward(result, &out_grad, &in_grad, NULL));
  EXPECT(dx[0] == 4.5 && dx[1] == 8.5 && dx[2] == 25);
  opbook_result_free(result);

  call.num_outputs = 1;
  call.outputs = &input;
  OK(opbook_forward(op, &call, &result));
  EXPECT(x[0] == 2.5);
  FAILS(opbook_backward(result, &out_grad, &in_grad, NULL), OPBOOK_ERROR_RUNTIME, "overwrote");
  opbook_handle_free(op); /* A result may outlive its handle. */
  opbook_result_free(result);
}

static void test_inference(void) {
  OpbookHandle* op;
  OpbookShape inputs[] = {{2, {5, OPBOOK_UNKNOWN}}, {OPBOOK_UNKNOWN, {0}}},
              output = {2, {OPBOOK_UNKNOWN, 7}};
  int32_t dtypes[] = {OPBOOK_UNKNOWN, OPBOOK_UNKNOWN}, dtype = OPBOOK_BFLOAT16;
  OK(opbook_handle_create("ch01::swiglu", NULL, 0, 2, &op));
  EXPECT(strcmp(opbook_handle_node(op)->input_names[1], "up") == 0);
  OK(opbook_infer_shapes(op, inputs, &output));
  EXPECT(inputs[1].ndim == 2 && inputs[1].dims[0] == 5 && inputs[1].dims[1] == 7);
  OK(opbook_infer_dtypes(op, dtypes, &dtype));
  EXPECT(dtypes[0] == OPBOOK_BFLOAT16 && dtypes[1] == OPBOOK_BFLOAT16);
  opbook_handle_free(op);
}

static void test_state_and_keys(void) {
  double x[] = {1, 1, 1}, y[3], first;
  const OpbookTensor input = vector(x), output = vector(y);
  OpbookCall call = {
      .size = sizeof call, .num_inputs = 1, .inputs = &input, .num_outputs = 1, .outputs = &output};
  const uint64_t key = 41;
  OpbookHandle *counter, *scale;
  OK(opbook_handle_create("counter", NULL, 0, 1, &counter));
  OK(opbook_handle_create("scale_by_key", NULL, 0, 1, &scale));
  OK(opbook_state_create(counter, &call.state));
  OK(opbook_forward(counter, &call, NULL));
  OK(opbook_forward(counter, &call, NULL));
  EXPECT(y[0] == 3);
  FAILS(opbook_forward(scale, &call, NULL), OPBOOK_ERROR_VALUE, "another handle");
  opbook_state_free(call.state);
  call.state = NULL;

  opbook_seed(5);
  OK(opbook_forward(scale, &call, NULL));
  first = y[0];
  OK(opbook_forward(scale, &call, NULL));
  EXPECT(y[0] != first);
  opbook_seed(5);
  OK(opbook_forward(scale, &call, NULL));
  EXPECT(y[0] == first);
  call.key = &key;
  OK(opbook_forward(scale, &call, NULL));
  EXPECT(y[0] == 42);
  opbook_handle_free(counter);
  opbook_handle_free(scale);
}

static void test_mistakes(void) {
  double x[3] = {0};
  OpbookTensor input = vector(x);
  OpbookCall call = {.num_inputs = 1, .inputs = &input};
  OpbookHandle* op;
  FAILS(opbook_load("/nonexistent/lib.so", NULL), OPBOOK_ERROR_LOAD, "cannot open");
  FAILS(opbook_load(NULL, NULL), OPBOOK_ERROR_VALUE, "`path` must not be NULL");
  FAILS(opbook_handle_create("quadratik", NULL, 0, 1, &op), OPBOOK_ERROR_LOOKUP, "'quadratic'?");
  FAILS(opbook_forward(op, &call, NULL), OPBOOK_ERROR_VALUE, "`handle` must not be NULL");
  OK(opbook_handle_create("quadratic", NULL, 0, 1, &op));
  FAILS(opbook_forward(op, &call, NULL), OPBOOK_ERROR_VALUE, "`size` is not set");
  call.size = sizeof call;
  input.dtype.lanes = 4;
  FAILS(opbook_forward(op, &call, NULL), OPBOOK_ERROR_TYPE, "data has a dtype that opbook lacks");
  input = vector(NULL);
  FAILS(opbook_forward(op, &call, NULL), OPBOOK_ERROR_VALUE, "data has no data");
  call.num_inputs = 0;
  FAILS(opbook_forward(op, &call, NULL), OPBOOK_ERROR_TYPE, "takes 1 inputs (data); got 0");
  opbook_handle_free(op);
}

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  OK(opbook_load(argv[1], "ch01"));
  OK(opbook_load(argv[2], NULL));
  test_gradient("quadratic");
  test_gradient("quadratic_fb");
  test_gradient("quadratic_full");
  test_inference();
  test_state_and_keys();
  test_mistakes();
  puts("all passed");
  return 0;
}

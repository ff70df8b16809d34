/* Calls roi_align with no Python in the process. Its argument is the op library. */
#include <opbook/runtime.h>
#include <stdio.h>

int main(int argc, char** argv) {
  float pixels[16], box[5] = {0, 0, 0, 3, 3};
  for (int i = 0; i < 16; ++i) pixels[i] = i;

  const OpbookDevice cpu = {OPBOOK_DEVICE_CPU, 0};
  const OpbookDataType float32 = opbook_data_type(OPBOOK_FLOAT32);
  const OpbookTensor inputs[] = {
      {.data = pixels,
       .device = cpu,
       .ndim = 4,
       .dtype = float32,
       .shape = (int64_t[]){1, 1, 4, 4}},
      {.data = box, .device = cpu, .ndim = 2, .dtype = float32, .shape = (int64_t[]){1, 5}}};
  const OpbookNamedValue size = {"pooled_size", {OPBOOK_VALUE_STRING, 0, {.string = "(2, 2)"}}};
  const OpbookCall call = {.size = sizeof call, .num_inputs = 2, .inputs = inputs};

  OpbookHandle* op = NULL;
  OpbookResult* result = NULL;
  if (opbook_load(argc > 1 ? argv[1] : NULL, NULL) ||
      opbook_handle_create("roi_align", &size, 1, 2, &op) || opbook_forward(op, &call, &result)) {
    fprintf(stderr, "%s\n", opbook_last_error());
    return 1;
  }
  const float* output = opbook_result_outputs(result)[0].data;
  printf("%g %g\n%g %g\n", output[0], output[1], output[2], output[3]);
  opbook_result_free(result);
  opbook_handle_free(op);
  return 0;
}

/* The C API of the runtime, libopbook: load op libraries and call their ops with no Python.
 *
 * A function that returns int gives OPBOOK_OK or an OPBOOK_ERROR_* kind, and opbook_last_error()
 * says why. All of them may be called from several threads. The rules of abi.h hold here too.
 */
#ifndef OPBOOK_RUNTIME_H_
#define OPBOOK_RUNTIME_H_

#include <opbook/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How the runtime reaches one device's memory. It touches tensors in no other way. Sources and
 * targets have one shape and dtype, may be strided or unaligned, and are never empty. */
typedef struct OpbookDeviceTable {
  size_t size;
  const char* name; /* picks the kernels: "cpu", "cuda", ... */
  OpbookDevice device;
  void* stream;      /* handed to kernels */
  int64_t alignment; /* in bytes, that kernels may count on; 0 for that of one element */
  void* closure;     /* for the table's own use */

  /* Sets `data` and `owner` of a compact tensor whose other fields are filled in. */
  int (*allocate)(const struct OpbookDeviceTable* self, OpbookTensor* tensor, OpbookError* error);
  void (*release)(const struct OpbookDeviceTable* self, const OpbookTensor* tensor);
  int (*copy)(const struct OpbookDeviceTable* self, const OpbookTensor* source,
              const OpbookTensor* target, OpbookError* error);
  /* target += source */
  int (*add)(const struct OpbookDeviceTable* self, const OpbookTensor* source,
             const OpbookTensor* target, OpbookError* error);
  int (*zero)(const struct OpbookDeviceTable* self, const OpbookTensor* target, OpbookError* error);
} OpbookDeviceTable;

typedef struct OpbookHandle OpbookHandle; /* an op with its parameters */
typedef struct OpbookState OpbookState;   /* op state that outlives one call */
typedef struct OpbookResult
    OpbookResult; /* one forward call: its outputs, and what backward needs */

/* Fields that are left zero get their default. */
typedef struct OpbookCall {
  size_t size;
  const OpbookDeviceTable* device; /* default: opbook_cpu_device(); must outlive the result */
  int32_t num_inputs;
  int32_t num_outputs;         /* 0, or the number of visible outputs */
  const OpbookTensor* inputs;  /* an optional one may have ndim OPBOOK_ABSENT */
  const OpbookTensor* outputs; /* the runtime allocates those that are absent or not given */
  const int32_t* req;          /* one for each of `outputs`; default: OPBOOK_REQ_WRITE */
  int32_t is_train;
  const uint64_t* key; /* default: the runtime draws one */
  OpbookState* state;  /* default: a new one, which the result keeps */
} OpbookCall;

/* What a host must know of a call beyond its arrays' names. The caller sets `size`. */
typedef struct OpbookTraits {
  size_t size;
  int32_t num_aux;
  const int32_t*
      aux; /* the indices of the inputs that the op changes; valid as long as the handle */
  int32_t is_random; /* it uses the call's key */
  int32_t is_loss;   /* backward ignores the values of the outputs' gradients */
} OpbookTraits;

/* The message of the last failure on this thread; valid until the next one. */
OPBOOK_EXPORT const char* opbook_last_error(void);

OPBOOK_EXPORT const OpbookDeviceTable* opbook_cpu_device(void);

/* Loads an op library, under `name` or, if that is NULL, the stem of the file's name. The file may
 * later be replaced by another, but must not be written to. */
OPBOOK_EXPORT int opbook_load(const char* path, const char* name);

/* Restarts the sequence of random keys. */
OPBOOK_EXPORT void opbook_seed(uint64_t seed);

/* Finds `op`, spelled "name" or "library::name", and validates its parameters; any of them may be
 * given as a string. `num_inputs` matters only to an op that takes a list. */
OPBOOK_EXPORT int opbook_handle_create(const char* op, const OpbookNamedValue* params,
                                       int32_t num_params, int32_t num_inputs,
                                       OpbookHandle** handle);
OPBOOK_EXPORT void opbook_handle_free(OpbookHandle* handle);
/* The names and numbers of the arrays; valid as long as the handle. */
OPBOOK_EXPORT const OpbookNode* opbook_handle_node(const OpbookHandle* handle);

OPBOOK_EXPORT int opbook_handle_traits(const OpbookHandle* handle, OpbookTraits* traits);

/* Fill in whatever is unknown and can be inferred. The arrays cover all inputs and all outputs. */
OPBOOK_EXPORT int opbook_infer_shapes(const OpbookHandle* handle, OpbookShape* inputs,
                                      OpbookShape* outputs);
OPBOOK_EXPORT int opbook_infer_dtypes(const OpbookHandle* handle, int32_t* inputs,
                                      int32_t* outputs);

/* A state serves calls of the one handle that it was made for. */
OPBOOK_EXPORT int opbook_state_create(const OpbookHandle* handle, OpbookState** state);
OPBOOK_EXPORT void opbook_state_free(OpbookState* state);

/* Runs the op. `result` may be NULL if all visible outputs were given and no backward follows. */
OPBOOK_EXPORT int opbook_forward(const OpbookHandle* handle, const OpbookCall* call,
                                 OpbookResult** result);
/* Every output, hidden ones included; valid as long as the result. */
OPBOOK_EXPORT const OpbookTensor* opbook_result_outputs(const OpbookResult* result);
OPBOOK_EXPORT void opbook_result_free(OpbookResult* result);
/* For a host that moves its arrays: says where the inputs and the visible outputs are now. */
OPBOOK_EXPORT int opbook_result_rebind(OpbookResult* result, const OpbookTensor* inputs,
                                       const OpbookTensor* outputs);

/* Runs the gradient of that forward call, whose arrays must be alive and unchanged. There is one of
 * `output_grads` for each visible output, and one of `input_grads` and `req` for each input. An
 * absent tensor is a zero output gradient, or an input gradient that is not wanted. `req` may be
 * NULL, for OPBOOK_REQ_WRITE. */
OPBOOK_EXPORT int opbook_backward(OpbookResult* result, const OpbookTensor* output_grads,
                                  const OpbookTensor* input_grads, const int32_t* req);

#ifdef __cplusplus
}
#endif

#endif /* OPBOOK_RUNTIME_H_ */

/* Freezes the ABI on 64-bit platforms. A struct may gain fields at its end; nothing here changes.
 */
#include <opbook/runtime.h>

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field)
#define FROZEN(type, bytes) _Static_assert(sizeof(type) == (bytes), #type)
#define IS(name, value) _Static_assert((name) == (value), #name)

/* clang-format off */
AT(OpbookError, size, 0); AT(OpbookError, set, 8);
FROZEN(OpbookDataType, 4); AT(OpbookDataType, code, 0); AT(OpbookDataType, bits, 1);
AT(OpbookDataType, lanes, 2);
FROZEN(OpbookDevice, 8); AT(OpbookDevice, type, 0); AT(OpbookDevice, id, 4);
FROZEN(OpbookTensor, 56); AT(OpbookTensor, data, 0); AT(OpbookTensor, device, 8);
AT(OpbookTensor, ndim, 16); AT(OpbookTensor, dtype, 20); AT(OpbookTensor, shape, 24);
AT(OpbookTensor, strides, 32); AT(OpbookTensor, byte_offset, 40); AT(OpbookTensor, owner, 48);
FROZEN(OpbookShape, 264); AT(OpbookShape, ndim, 0); AT(OpbookShape, dims, 8);
FROZEN(OpbookValue, 16); AT(OpbookValue, kind, 0); AT(OpbookValue, count, 4);
AT(OpbookValue, as, 8);
FROZEN(OpbookNamedValue, 24); AT(OpbookNamedValue, name, 0); AT(OpbookNamedValue, value, 8);
AT(OpbookParam, size, 0); AT(OpbookParam, name, 8); AT(OpbookParam, doc, 16);
AT(OpbookParam, type, 24); AT(OpbookParam, flags, 28); AT(OpbookParam, default_value, 32);
AT(OpbookParam, lower, 48); AT(OpbookParam, upper, 64); AT(OpbookParam, choices, 80);
AT(OpbookParam, ndim, 96);
AT(OpbookNode, size, 0); AT(OpbookNode, op, 8); AT(OpbookNode, num_params, 16);
AT(OpbookNode, param_names, 24); AT(OpbookNode, params, 32); AT(OpbookNode, param_text, 40);
AT(OpbookNode, parsed, 48); AT(OpbookNode, num_inputs, 56); AT(OpbookNode, num_outputs, 60);
AT(OpbookNode, num_visible_outputs, 64); AT(OpbookNode, input_names, 72);
AT(OpbookNode, output_names, 80);
AT(OpbookCreateArgs, size, 0); AT(OpbookCreateArgs, node, 8); AT(OpbookCreateArgs, inputs, 16);
AT(OpbookCreateArgs, object, 24); AT(OpbookCreateArgs, destroy, 32);
AT(OpbookQueryArgs, size, 0); AT(OpbookQueryArgs, node, 8); AT(OpbookQueryArgs, answer, 16);
AT(OpbookInferArgs, size, 0); AT(OpbookInferArgs, node, 8); AT(OpbookInferArgs, input_shapes, 16);
AT(OpbookInferArgs, output_shapes, 24); AT(OpbookInferArgs, input_dtypes, 32);
AT(OpbookInferArgs, output_dtypes, 40);
AT(OpbookComputeArgs, size, 0); AT(OpbookComputeArgs, node, 8); AT(OpbookComputeArgs, state, 16);
AT(OpbookComputeArgs, num_inputs, 24); AT(OpbookComputeArgs, num_outputs, 28);
AT(OpbookComputeArgs, inputs, 32); AT(OpbookComputeArgs, outputs, 40);
AT(OpbookComputeArgs, req, 48); AT(OpbookComputeArgs, is_train, 56);
AT(OpbookComputeArgs, device, 60); AT(OpbookComputeArgs, stream, 72);
AT(OpbookComputeArgs, parallel_for, 80); AT(OpbookComputeArgs, scratch, 88);
AT(OpbookComputeArgs, random_key, 96); AT(OpbookComputeArgs, allocate_output, 104);
AT(OpbookComputeArgs, scratch_tensor, 112); AT(OpbookComputeArgs, call_op, 120);
AT(OpbookComputeArgs, call_function, 128); AT(OpbookComputeArgs, last_error, 136);
FROZEN(OpbookArgument, 24); AT(OpbookArgument, value, 0); AT(OpbookArgument, tensor, 16);
AT(OpbookGradientArgs, size, 0); AT(OpbookGradientArgs, node, 8);
AT(OpbookGradientArgs, inputs, 16); AT(OpbookGradientArgs, outputs, 24);
AT(OpbookGradientArgs, output_grads, 32); AT(OpbookGradientArgs, input_grads, 40);
AT(OpbookGradientArgs, make_node, 48);
AT(OpbookAttribute, size, 0); AT(OpbookAttribute, name, 8); AT(OpbookAttribute, device, 16);
AT(OpbookAttribute, function, 24); AT(OpbookAttribute, closure, 32); AT(OpbookAttribute, value, 40);
AT(OpbookOp, size, 0); AT(OpbookOp, name, 8); AT(OpbookOp, doc, 16); AT(OpbookOp, num_params, 24);
AT(OpbookOp, num_attributes, 28); AT(OpbookOp, params, 32); AT(OpbookOp, attributes, 40);
AT(OpbookLibrary, size, 0); AT(OpbookLibrary, abi_version, 8); AT(OpbookLibrary, num_ops, 12);
AT(OpbookLibrary, ops, 16); AT(OpbookLibrary, isa_tag, 24); AT(OpbookLibrary, error, 32);
AT(OpbookDeviceTable, size, 0); AT(OpbookDeviceTable, name, 8); AT(OpbookDeviceTable, device, 16);
AT(OpbookDeviceTable, stream, 24); AT(OpbookDeviceTable, alignment, 32);
AT(OpbookDeviceTable, closure, 40); AT(OpbookDeviceTable, allocate, 48);
AT(OpbookDeviceTable, release, 56); AT(OpbookDeviceTable, copy, 64); AT(OpbookDeviceTable, add, 72);
AT(OpbookDeviceTable, zero, 80);
AT(OpbookCall, size, 0); AT(OpbookCall, device, 8); AT(OpbookCall, num_inputs, 16);
AT(OpbookCall, num_outputs, 20); AT(OpbookCall, inputs, 24); AT(OpbookCall, outputs, 32);
AT(OpbookCall, req, 40); AT(OpbookCall, is_train, 48); AT(OpbookCall, key, 56);
AT(OpbookCall, state, 64);
AT(OpbookTraits, num_aux, 8); AT(OpbookTraits, aux, 16); AT(OpbookTraits, is_random, 24);
AT(OpbookTraits, is_loss, 28); AT(OpbookGraphEntry, node, 0); AT(OpbookGraphEntry, output, 4);
AT(OpbookGraphNode, name, 8); AT(OpbookGraphNode, op, 16); AT(OpbookGraphNode, library, 24);
AT(OpbookGraphNode, num_params, 32); AT(OpbookGraphNode, num_inputs, 36);
AT(OpbookGraphNode, num_outputs, 40); AT(OpbookGraphNode, train, 44);
AT(OpbookGraphNode, has_effects, 48); AT(OpbookGraphNode, params, 56);
AT(OpbookGraphNode, inputs, 64); AT(OpbookGraphNode, input_names, 72);
AT(OpbookGraphNode, shapes, 80); AT(OpbookGraphNode, dtypes, 88); AT(OpbookPassArgs, options, 8);
AT(OpbookPassArgs, subject, 16); AT(OpbookPassArgs, answer, 20); AT(OpbookPassArgs, list, 24);
AT(OpbookPassArgs, describe, 32); AT(OpbookPassArgs, attribute, 40);
AT(OpbookPassArgs, make_node, 48); AT(OpbookPassArgs, replace, 56); AT(OpbookPassArgs, remove, 64);
IS(OPBOOK_LIST_NODES, 0); IS(OPBOOK_LIST_INPUTS, 1); IS(OPBOOK_LIST_OUTPUTS, 2);
IS(OPBOOK_LIST_USERS, 3);
IS(OPBOOK_OK, 0); IS(OPBOOK_ERROR_RUNTIME, 1); IS(OPBOOK_ERROR_TYPE, 2); IS(OPBOOK_ERROR_VALUE, 3);
IS(OPBOOK_ERROR_MEMORY, 4); IS(OPBOOK_ERROR_UNSUPPORTED, 5); IS(OPBOOK_ERROR_LOOKUP, 6);
IS(OPBOOK_ERROR_LOAD, 7); IS(OPBOOK_UNKNOWN, -1); IS(OPBOOK_ABSENT, -2); IS(OPBOOK_BOOL, 0);
IS(OPBOOK_INT8, 1); IS(OPBOOK_INT16, 2); IS(OPBOOK_INT32, 3); IS(OPBOOK_INT64, 4);
IS(OPBOOK_UINT8, 5); IS(OPBOOK_UINT16, 6); IS(OPBOOK_UINT32, 7); IS(OPBOOK_UINT64, 8);
IS(OPBOOK_FLOAT16, 9); IS(OPBOOK_BFLOAT16, 10); IS(OPBOOK_FLOAT32, 11); IS(OPBOOK_FLOAT64, 12);
IS(OPBOOK_DEVICE_CPU, 1); IS(OPBOOK_DEVICE_CUDA, 2); IS(OPBOOK_REQ_NULL, 0);
IS(OPBOOK_REQ_WRITE, 1); IS(OPBOOK_REQ_INPLACE, 2); IS(OPBOOK_REQ_ADD, 3); IS(OPBOOK_VALUE_NONE, 0);
IS(OPBOOK_VALUE_BOOL, 1); IS(OPBOOK_VALUE_INT, 2); IS(OPBOOK_VALUE_FLOAT, 3);
IS(OPBOOK_VALUE_STRING, 4); IS(OPBOOK_VALUE_INTS, 5); IS(OPBOOK_VALUE_FLOATS, 6);
IS(OPBOOK_VALUE_STRINGS, 7); IS(OPBOOK_PARAM_ANY, 0); IS(OPBOOK_PARAM_BOOL, 1);
IS(OPBOOK_PARAM_INT32, 2); IS(OPBOOK_PARAM_INT64, 3); IS(OPBOOK_PARAM_FLOAT32, 4);
IS(OPBOOK_PARAM_FLOAT64, 5); IS(OPBOOK_PARAM_STRING, 6); IS(OPBOOK_PARAM_ENUM, 7);
IS(OPBOOK_PARAM_SHAPE, 8); IS(OPBOOK_PARAM_OPTIONAL, 1); IS(OPBOOK_PARAM_HAS_DEFAULT, 2);
IS(OPBOOK_PARAM_TUPLE, 4); IS(OPBOOK_RESOURCE_SCRATCH, 0); IS(OPBOOK_RESOURCE_RANDOM, 1);
/* clang-format on */

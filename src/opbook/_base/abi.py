"""These are the constants of include/opbook/abi.h. A test holds each to that header."""

MAX_NDIM = 32

# What a kernel is to do with an output.
NULL, WRITE, INPLACE, ADD = range(4)
REQ_NAMES = ("null", "write", "inplace", "add")

# The types of a parameter, and its flags.
ANY, BOOL, INT32, INT64, FLOAT32, FLOAT64, STRING, ENUM, SHAPE = range(9)
OPTIONAL, HAS_DEFAULT, TUPLE = 1, 2, 4

# These are in the order of their codes.
RESOURCES = ("scratch", "random")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
DTYPES = ("bool", *INTEGERS, *FLOATS, *FLOAT8S)
ANY_DTYPE = (1 << len(DTYPES)) - 1

# The layouts that a kernel may take, as in src/runtime/tensor.h. Each includes those before it.
CONTIGUOUS, STRIDED_ROWS, STRIDED = range(3)

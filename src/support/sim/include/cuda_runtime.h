// CUDA, for the simulator. It goes in front of every source, as nvcc's header of this name does.
#pragma once
#pragma GCC system_header

// The C library is not instrumented, so these calls, the compiler's own included, come to us.
#if defined(OPBOOK_SIMULATOR)
__asm__(
    ".set memcpy, opbook_sim_memcpy\n"
    ".set memmove, opbook_sim_memcpy\n"
    ".set memset, opbook_sim_memset\n"
    ".set __assert_fail, opbook_sim_assert_fail");
#endif

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// __global__, __shared__ and __noinline__ are left for _build/translate.py to find.
#define __host__
#define __device__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#include "opbook_sim/atomics.h"
#include "opbook_sim/host_api.h"
#include "opbook_sim/launch.h"
#include "opbook_sim/math.h"
#include "opbook_sim/threads.h"
#include "opbook_sim/vectors.h"

// Defined after the system's headers, which would take it to mean nvcc.
#if defined(OPBOOK_SIMULATOR)
#define __CUDACC__ 1
#endif

#pragma once

#include "opbook_sim/halves.h"

OPBOOK_SIM_HALF(__nv_bfloat16, __nv_bfloat162, opbook::bfloat16, bfloat16)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#pragma once

#include "opbook_sim/halves.h"

OPBOOK_SIM_HALF(__half, __half2, opbook::float16, half)
using half = __half;
using half2 = __half2;

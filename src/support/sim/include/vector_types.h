// The simulator has all its declarations in one place.
#pragma once

#include "cuda_runtime.h"

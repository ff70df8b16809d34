// The one thread pool of the process.
#pragma once

#include <opbook/abi.h>

#include "error.h"

namespace opbook::runtime {

// OMP_NUM_THREADS, or else the number of CPUs that this process may use.
int NumThreads();
void SetNumThreads(int count);

// Runs `task` over [0, count), in pieces that start at multiples of `grain`, and throws what the
// first piece to fail reported. The calling thread works too. It works alone if the pool is busy,
// so nested and concurrent loops never wait for each other.
void ParallelFor(int64_t count, int64_t grain, OpbookTask task, void* closure,
                 const std::string& subject);

}  // namespace opbook::runtime

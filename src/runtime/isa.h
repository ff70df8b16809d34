// Which instruction set this CPU has, and which build of a library suits it.
#pragma once

#include <string>
#include <string_view>

namespace opbook::runtime {

// "baseline", "x86-64-v3" or "x86-64-v4": the best that the CPU has and OPBOOK_MAX_ISA allows.
const char* CpuIsa();

// The instruction set that a library's bytes ask for and this CPU lacks, or null.
const char* MissingIsa(std::string_view library);

// For "dir/name.so", the best of "dir/name.<isa>.so" that exists and can run here, or else `path`.
std::string BestBuildOf(const std::string& path);

}  // namespace opbook::runtime

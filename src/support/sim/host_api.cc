// CUDA's runtime API, for the simulator. Work is done at once; the engine checks its stream.
#include "include/opbook_sim/host_api.h"

#include <cstring>
#include <utility>

#include "connection.h"

using namespace opbook::sim;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

cudaError_t Failed(cudaError_t error) { return last_error = error; }

cudaError_t Copy(const char* function, void* to, const void* from, size_t bytes,
                 cudaMemcpyKind kind, cudaStream_t stream, bool is_blocking) {
  if (bytes == 0) return cudaSuccess;
  if (!to || !from) return Failed(cudaErrorInvalidValue);
  const auto is_on_device = [&](const void* side, cudaMemcpyKind one_way) {
    return kind == cudaMemcpyDefault ? Connected().is_device_memory(side)
                                     : kind == one_way || kind == cudaMemcpyDeviceToDevice;
  };
  const bool reads = is_on_device(from, cudaMemcpyDeviceToHost);
  const bool writes = is_on_device(to, cudaMemcpyHostToDevice);
  const void* host = !reads ? from : !writes ? to : nullptr;
  StopUnless(Connected().transfer(
      {function, reads ? from : nullptr, writes ? to : nullptr, host, bytes, stream, is_blocking}));
  std::memmove(to, from, bytes);
  return cudaSuccess;
}

cudaError_t Fill(const char* function, void* to, int byte, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (!to) return Failed(cudaErrorInvalidValue);
  StopUnless(Connected().transfer({function, nullptr, to, nullptr, bytes, stream, false}));
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

}  // namespace

inline namespace opbook_sim_api {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaSuccess             ? "cudaSuccess"
         : error == cudaErrorInvalidValue ? "cudaErrorInvalidValue"
                                          : "cudaErrorMemoryAllocation";
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess             ? "no error"
         : error == cudaErrorInvalidValue ? "invalid argument"
                                          : "out of memory";
}

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  return device ? Failed(cudaErrorInvalidValue) : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {
      "opbook.sim",     kUsualSharedBytes,         kMaxSharedBytes, 32, 1024, 2048, 4, 9, 0,
      {1024, 1024, 64}, {0x7fffffff, 65535, 65535}};
  return cudaSetDevice(device);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp all;
  const cudaError_t status = cudaGetDeviceProperties(&all, device);
  const int values[] = {all.maxThreadsPerBlock,
                        kUsualSharedBytes,
                        kMaxSharedBytes,
                        all.warpSize,
                        all.multiProcessorCount,
                        all.maxThreadsPerMultiProcessor,
                        all.major,
                        all.minor};
  *value = values[attribute];
  return status;
}

cudaError_t cudaDeviceSynchronize() { return Connected().synchronize(nullptr, true), cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Connected().synchronize(stream, false), cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = bytes ? Connected().allocate(bytes) : nullptr;
  return *memory || !bytes ? cudaSuccess : Failed(cudaErrorMemoryAllocation);
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  StopUnless(
      Connected().transfer({"cudaMallocAsync", nullptr, nullptr, nullptr, 0, stream, false}));
  return cudaMalloc(memory, bytes);
}

cudaError_t cudaFree(void* memory) {
  return !memory || (engine && engine->release(memory)) ? cudaSuccess
                                                        : Failed(cudaErrorInvalidValue);
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Copy("cudaMemcpy", to, from, bytes, kind, nullptr, true);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Copy("cudaMemcpyAsync", to, from, bytes, kind, stream, false);
}

cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  return Fill("cudaMemset", to, byte, bytes, nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return Fill("cudaMemsetAsync", to, byte, bytes, stream);
}

cudaError_t CopySymbol(void* symbol, size_t size, size_t offset, void* other, size_t bytes,
                       cudaMemcpyKind kind, bool to_symbol, cudaStream_t stream, bool is_blocking) {
  if (offset > size || bytes > size - offset) return Failed(cudaErrorInvalidValue);
  const bool on_device = kind == cudaMemcpyDeviceToDevice ||
                         (kind == cudaMemcpyDefault && Connected().is_device_memory(other));
  StopUnless(Connected().transfer({"a copy of a __device__ or __constant__ variable",
                                   on_device && to_symbol ? other : nullptr,
                                   on_device && !to_symbol ? other : nullptr,
                                   on_device ? nullptr : other, bytes, stream, is_blocking}));
  void* part = static_cast<char*>(symbol) + offset;
  std::memmove(to_symbol ? part : other, to_symbol ? other : part, bytes);
  return cudaSuccess;
}

cudaError_t SetKernelAttribute(cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  const auto bytes = static_cast<size_t>(value);
  if (bytes > kMaxSharedBytes) return Failed(cudaErrorInvalidValue);
  if (bytes > shared_limit) shared_limit = bytes;
  return cudaSuccess;
}

}  // namespace opbook_sim_api

// CUDA as people write it. Each op takes a vector of floats, and gives another of the same size.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math_constants.h>
#include <opbook/op.h>

#include <algorithm>
#include <cassert>

using opbook::ForwardCall;

#define FEATURE(name, ...)                                                  \
  static void name##_launch(const ForwardCall& call) {                      \
    [[maybe_unused]] const float* x = call.inputs[0].dptr<float>();         \
    float* y = call.outputs[0].dptr<float>();                               \
    [[maybe_unused]] const int n = static_cast<int>(call.inputs[0].Size()); \
    const cudaStream_t stream = call.ctx.stream();                          \
    __VA_ARGS__;                                                            \
  }                                                                         \
  OPBOOK_REGISTER_OP(name)                                                  \
      .set_dtypes(opbook::DType::kFloat32)                                  \
      .set_resources({opbook::ResourceRequest::kTempSpace})                 \
      .set_forward(name##_launch, "cuda")

// ---- Shared memory, barriers and early returns ----

__global__ void Reverse(const float* __restrict__ x, float* __restrict__ y, int n) {
  extern __shared__ __align__(16) float staged[];
  const int t = threadIdx.x;
  if (t >= n) return;
  staged[t] = x[t];
  __syncthreads();
  y[t] = staged[n - 1 - t];
}
FEATURE(reverse, Reverse<<<1, 256, n * sizeof(float), stream>>>(x, y, n));

template <int kPadding>
__global__ void __launch_bounds__(1024) Transpose(const float* x, float* y) {
  __shared__ float tile[32][32 + kPadding];
  tile[threadIdx.y][threadIdx.x] = x[threadIdx.y * 32 + threadIdx.x];
  __syncthreads();
  y[threadIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
FEATURE(transpose_tiled, Transpose<0><<<1, dim3(32, 32), 0, stream>>>(x, y));
FEATURE(transpose_padded, dim3 gridDim(1), blockDim(32, 32);
        Transpose<1><<<gridDim, blockDim, 0, stream>>>(x, y));

__global__ void TransposeNaive(const float* x, float* y) {
  y[threadIdx.x * 32 + threadIdx.y] = x[threadIdx.y * 32 + threadIdx.x];
}
FEATURE(transpose_naive, TransposeNaive<<<1, {32, 32}, 0, stream>>>(x, y));

__shared__ float outside[64];
template <class A, class B>
struct Two {
  A a;
  B b;
};

__global__ void Declarations(const float* x, float* y) {
  static __shared__ volatile float first, second[2];
  __shared__ Two<float, int> pairs[64], *chosen;
  __shared__ union {
    float real;
    int bits;
  } both;
  extern __shared__ unsigned char raw[];
  const int t = threadIdx.x;
  if (t == 0) first = 1, second[1] = 2, both.real = 4, chosen = &pairs[63];
  pairs[t] = {x[t], t};
  outside[t] = x[t];
  reinterpret_cast<double*>(raw)[t] = x[t];
  __syncthreads();
  const auto from_the_end = [=](int i) { return pairs[63 - i].a + outside[63 - i]; };
  y[t] = first + second[1] + both.real + chosen->b + from_the_end(t) +
         reinterpret_cast<double*>(raw)[63 - t];
}
FEATURE(declarations, Declarations<<<1, 64, 64 * sizeof(double), stream>>>(x, y));

__global__ void Large(const float* x, float* y) {
  extern __shared__ float wide[];
  wide[15000 + threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = wide[15000 + threadIdx.x];
}
FEATURE(large_shared,
        OPBOOK_CUDA_CHECK(cudaFuncSetAttribute(Large, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                               61000));
        Large<<<1, n, 61000, stream>>>(x, y));

__global__ void CountVotes(const float* x, float* y) {
  const bool vote = x[threadIdx.x] > 0;
  const int count = __syncthreads_count(vote), any = __syncthreads_or(vote),
            all = __syncthreads_and(vote);
  y[threadIdx.x] = count + 1000 * (any != 0) + 2000 * (all != 0);
}
FEATURE(block_votes, CountVotes<<<1, n, 0, stream>>>(x, y));

// ---- Warps ----

__global__ void Shuffles(const float* x, float* y, int width) {
  const int t = threadIdx.x, part = t / 32;
  const float v = x[t];
  y[t] = part == 0   ? __shfl_sync(~0u, v, 19, width)
         : part == 1 ? __shfl_up_sync(~0u, v, 3, width)
         : part == 2 ? __shfl_down_sync(~0u, v, 3, width)
                     : static_cast<float>(__shfl_xor_sync(~0u, double{v}, 5, width));
}
FEATURE(shuffles, Shuffles<<<1, 128, 0, stream>>>(x, y, 32));
FEATURE(narrow_shuffles, Shuffles<<<1, 128, 0, stream>>>(x, y, 8));

__global__ void Votes(const float* x, float* y, int n) {
  const int t = threadIdx.x;
  const unsigned mask = __ballot_sync(~0u, t < n);
  if (t < n) {
    const unsigned ayes = __ballot_sync(mask, x[t] > 0);
    y[t] = __popc(ayes) + 100 * (__any_sync(mask, x[t] > 0) != 0) +
           200 * (__all_sync(mask, x[t] > 0) != 0) +
           1000 * __popc(__match_any_sync(mask, x[t] > 0 ? 1 : 0));
  }
}
FEATURE(warp_votes, Votes<<<1, (n + 31) / 32 * 32, 0, stream>>>(x, y, n));

__global__ void WarpThroughShared(const float* x, float* y) {
  __shared__ float s[64];
  const int t = threadIdx.x;
  s[t] = x[t];
  __syncwarp(t % 32 < 16 ? 0x0000ffff : 0xffff0000);
  const float near = s[t ^ 1];
  __syncwarp();
  y[t] = near + s[t ^ 16];
}
FEATURE(syncwarp, WarpThroughShared<<<1, 64, 0, stream>>>(x, y));

// ---- Atomics ----

__global__ void Histogram(const float* x, float* y, int n) {
  __shared__ unsigned bins[8];
  __shared__ int any;
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  any = 1;  // Every thread stores the same value.
  __syncthreads();
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&bins[min(max(__float2int_rd(x[i]) + 4, 0), 7)], any);
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(y + threadIdx.x, static_cast<float>(bins[threadIdx.x]));
}
FEATURE(histogram, cudaMemsetAsync(y, 0, n * sizeof(float), stream);
        Histogram<<<(n + 63) / 64, 64, 0, stream>>>(x, y, n));

__global__ void Largest(const float* x, float* y) {
  int* bits = reinterpret_cast<int*>(y);
  int seen = 0, old;
  do {
    old = seen;
    seen = atomicCAS(bits, old,
                     __float_as_int(fmaxf(__int_as_float(old), x[blockIdx.x * 32 + threadIdx.x])));
  } while (seen != old);
}
FEATURE(compare_and_swap, cudaMemsetAsync(y, 0, n * sizeof(float), stream);
        Largest<<<n / 32, 32, 0, stream>>>(x, y));

__device__ unsigned blocks_done = 0;

// The last block to finish adds up what all of them left.
__global__ void LastBlock(const float* x, volatile float* partial, float* y) {
  partial[blockIdx.x] = 2 * x[blockIdx.x];
  __threadfence();
  if (atomicInc(&blocks_done, gridDim.x) != gridDim.x - 1) return;
  float total = 0;
  for (unsigned i = 0; i < gridDim.x; ++i) y[i] = total += partial[i];
  blocks_done = 0;
}
FEATURE(last_block, LastBlock<<<n, 1, 0, stream>>>(x, call.ctx.TempSpace<float>(n), y));

// Thread 0 waits for a thread that has not run yet.
__global__ void Handshake(const float* x, float* y) {
  __shared__ int ready;
  __shared__ volatile float message;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 63) {
    message = x[0];
    __threadfence_block();
    atomicExch(&ready, 1);
  }
  while (atomicAdd(&ready, 0) == 0) {
  }
  __threadfence_block();
  y[threadIdx.x] = message;
}
FEATURE(handshake, Handshake<<<1, 64, 0, stream>>>(x, y));

// ---- Types and functions ----

__global__ void Vectors(const float4* x, float4* y) {
  const float4 v = __ldg(x + threadIdx.x);
  const float2 pair = make_float2(v.w, v.z);
  y[threadIdx.x] = {pair.x, pair.y, v.y, v.x};
}
FEATURE(vectors, Vectors<<<1, n / 4, 0, stream>>>(reinterpret_cast<const float4*>(x),
                                                  reinterpret_cast<float4*>(y)));

__global__ void Halves(const float* x, float* y) {
  const int i = 2 * threadIdx.x;
  const half2 pair = __floats2half2_rn(x[i], x[i + 1]);
  y[i] = __half22float2(__hadd2(pair, pair)).x;
  y[i + 1] = __bfloat162float(__float2bfloat16(x[i + 1]));
}
FEATURE(halves, Halves<<<1, n / 2, 0, stream>>>(x, y));

__constant__ float weights[2];

__device__ __noinline__ float Mixture(float v) {
  return weights[0] * __expf(v) + weights[1] * rsqrtf(1 + v * v) + erff(v) + tanhf(v) +
         __saturatef(v) + fminf(v, CUDART_INF_F) + sinpif(v) + normcdff(v) + __fdividef(v, 2);
}

__global__ void Math(const float* x, float* y) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned i = block * 4 + threadIdx.z * 2 + threadIdx.y;
  assert(i < 48);
  float copy[1];
  memcpy(copy, x + i, sizeof copy);
#pragma unroll
  for (int k = 0; k < 1; ++k) y[i] = Mixture(copy[k]);
}
static const float kWeights[] = {0.5f, 3};
FEATURE(math, cudaMemcpyToSymbolAsync(weights, kWeights, sizeof kWeights, 0, cudaMemcpyHostToDevice,
                                      stream);
        Math<<<dim3(2, 3, 2), dim3(1, 2, 2), 0, stream>>>(x, y));

// ---- Ways to spell a launch ----

namespace outer::inner {
template <class T, bool kTwice = (1 > 0)>
__global__ void Bump(T* y, const T* unused, Two<int, int> by, int more = 1);

template <class T, bool kTwice>
__global__ void Bump(T* y, const T* unused, Two<int, int> by, int more) {
  if (!unused) y[threadIdx.x] += by.a + by.b + more + kTwice;
}
}  // namespace outer::inner

__global__ void Overloaded(float* y, int by) { y[threadIdx.x] += by; }
__global__ void Overloaded(float* y, const float* by) { y[threadIdx.x] += by ? 0 : 1000; }
__global__ void Plain(float* y) { y[threadIdx.x] += 10000; }

static void Spellings(const float* x, float* y, int n, cudaStream_t stream) {
  const char* text = "k<<<1, 1>>>() __shared__ float x;";  // a<<<1, 1>>>()
  cudaMemcpyAsync(y, x, n * sizeof(float), cudaMemcpyDeviceToDevice, stream);
  // clang-format off
  if (text[0] == 'k') ::outer::inner::Bump<float, false><<<1, n, 0, stream>>>(y, NULL, {1, 2}, 3);
  else outer::inner::Bump<float><<<1, n, 0, stream>>>(y, 0, {1, 2}, 3);
  outer::inner::Bump
      <<< 1,
          (2 * n) >> 1, 0, stream >>> (y, static_cast<const float*>(nullptr), Two<int, int>{4, 5});
  // clang-format on
  int by = 100;
  Overloaded<<<1, std::max<int>(n, 1), 0, stream>>>(y, by++);  // It is evaluated once.
  Overloaded<<<1, n, 0, stream>>>(y, static_cast<const float*>(nullptr));
  void (*const kernels[])(float*) = {Plain};
  kernels[0]<<<1, n, 0, stream>>>(y);
  (*kernels[0])<<<1, n, 0, stream>>>(y);
}
FEATURE(spellings, Spellings(x, y, n, stream));

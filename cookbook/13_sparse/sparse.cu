// The CUDA kernels. In a product, a warp's lanes take neighboring columns of the dense matrix.
#include "sparse.h"

using namespace opbook;

namespace {

constexpr int kWarps = 4, kThreads = 32 * kWarps;  // in a block
constexpr int kChunk = 32;                         // entries

__device__ int64_t ThisWarp() { return int64_t{blockIdx.x} * kWarps + threadIdx.x / 32; }
__device__ int64_t AllWarps() { return int64_t{gridDim.x} * kWarps; }

// [by_row]
// Rung 1: a warp for each row.
template <class T>
__global__ void MultiplyByRow(Csr<T> a, const T* dense, int64_t width, T* output) {
  for (int64_t row = ThisWarp(); row < a.rows(); row += AllWarps()) {
    const int64_t begin = a.indptr[row], end = a.indptr[row + 1];
    for (int64_t j = threadIdx.x % 32; j < width; j += 32) {
      ComputeType<T> sum = 0;
      for (int64_t entry = begin; entry < end; ++entry) {
        sum += a.value(entry) * dense[a.indices[entry] * width + j];
      }
      output[row * width + j] = sum;
    }
  }
}
// [/by_row]

// [by_chunk]
// A binary search for the row that holds an entry. It passes over empty rows.
__device__ int64_t RowOf(Indices indptr, int64_t entry) {
  int64_t low = 0, high = indptr.count - 1;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (indptr[middle] <= entry ? low : high) = middle;
  }
  return low;
}

// Gives each warp a chunk of entries, and calls body(row, begin, end) on each row's part of that.
template <class T, class Body>
__device__ void ForEachSegment(const Csr<T>& a, Body body) {
  const int64_t nnz = a.indices.count;
  for (int64_t first = ThisWarp() * kChunk; first < nnz; first += AllWarps() * kChunk) {
    const int64_t last = first + kChunk < nnz ? first + kChunk : nnz;
    for (int64_t begin = first, row = -1, end; begin < last; begin = end) {
      row = row >= 0 && a.indptr[row + 2] > begin ? row + 1 : RowOf(a.indptr, begin);
      end = a.indptr[row + 1] < last ? a.indptr[row + 1] : last;
      body(row, begin, end);
    }
  }
}

// Rung 2: a warp for each chunk. Several may share a row, so they add to `sums`, which starts at 0.
template <class T, class C>
__global__ void MultiplyByChunk(Csr<T> a, const T* dense, int64_t width, C* sums) {
  ForEachSegment(a, [&](int64_t row, int64_t begin, int64_t end) {
    for (int64_t j = threadIdx.x % 32; j < width; j += 32) {
      C sum = 0;
      for (int64_t entry = begin; entry < end; ++entry) {
        sum += a.value(entry) * dense[a.indices[entry] * width + j];
      }
      atomicAdd(&sums[row * width + j], sum);
    }
  });
}
// [/by_chunk]

template <class T, class C>
__global__ void ScatterByChunk(Csr<T> a, const T* dy, int64_t width, C* sums) {
  ForEachSegment(a, [&](int64_t row, int64_t begin, int64_t end) {
    for (int64_t j = threadIdx.x % 32; j < width; j += 32) {
      const C incoming = dy[row * width + j];
      for (int64_t entry = begin; entry < end; ++entry) {
        atomicAdd(&sums[a.indices[entry] * width + j], a.value(entry) * incoming);
      }
    }
  });
}

template <class T>
__global__ void DotByChunk(Csr<T> a, const T* dy, const T* dense, int64_t width, T* d_values) {
  ForEachSegment(a, [&](int64_t row, int64_t begin, int64_t end) {
    for (int64_t entry = begin; entry < end; ++entry) {
      ComputeType<T> sum = 0;
      for (int64_t j = threadIdx.x % 32; j < width; j += 32) {
        sum += ComputeType<T>(dy[row * width + j]) * dense[a.indices[entry] * width + j];
      }
      for (int flip = 16; flip > 0; flip /= 2) sum += __shfl_xor_sync(0xffffffff, sum, flip);
      if (threadIdx.x % 32 == 0) d_values[entry] = sum;
    }
  });
}

template <class IsBad>
__global__ void FindFirstBad(int64_t count, IsBad is_bad, unsigned long long* first) {
  for (int64_t i = ThisWarp() * 32 + threadIdx.x % 32; i < count; i += AllWarps() * 32) {
    if (is_bad(i)) atomicMin(first, static_cast<unsigned long long>(i));
  }
}

template <class T, class C>
void Round(const OpContext& ctx, const C* sums, int64_t count, T* output) {
  ctx.ForEach(count, OPBOOK_LAMBDA(int64_t i) { output[i] = sums[i]; });
}

// Has `launch` add to zeros. Half-precision sums are made in float32, and rounded once.
template <class T, class Launch>
void Accumulate(const OpContext& ctx, int64_t count, T* output, Launch launch) {
  using C = ComputeType<T>;
  if (count == 0) return;
  C* sums = sizeof(T) == 2 ? ctx.TempSpace<C>(count) : reinterpret_cast<C*>(output);
  OPBOOK_CUDA_CHECK(cudaMemsetAsync(sums, 0, count * sizeof(C), ctx.stream()));
  launch(sums);
  if (sizeof(T) == 2) Round(ctx, sums, count, output);
}

// It waits for the copy, so that the host may then read or free its side.
void Copy(const OpContext& ctx, void* target, const void* source, size_t bytes,
          cudaMemcpyKind kind) {
  if (bytes > 0) OPBOOK_CUDA_CHECK(cudaMemcpyAsync(target, source, bytes, kind, ctx.stream()));
  OPBOOK_CUDA_CHECK(cudaStreamSynchronize(ctx.stream()));
}

unsigned BlocksForChunks(Indices indices) { return BlocksFor(indices.count, kChunk * kWarps); }

struct Gpu {
  template <class IsBad>
  static int64_t FindFirst(const OpContext& ctx, int64_t count, IsBad is_bad) {
    unsigned long long first = 0, *found = ctx.TempSpace<unsigned long long>(1);
    OPBOOK_CUDA_CHECK(cudaMemsetAsync(found, 0xff, sizeof first, ctx.stream()));
    FindFirstBad<<<BlocksFor(count, kThreads), kThreads, 0, ctx.stream()>>>(count, is_bad, found);
    Copy(ctx, &first, found, sizeof first, cudaMemcpyDeviceToHost);
    return std::min<unsigned long long>(first, count);
  }

  static std::vector<int64_t> Fetch(const OpContext& ctx, Indices indices) {
    std::vector<int64_t> items(indices.count);
    int64_t* wide = ctx.TempSpace<int64_t>(indices.count);
    ctx.ForEach(indices.count, OPBOOK_LAMBDA(int64_t i) { wide[i] = indices[i]; });
    Copy(ctx, items.data(), wide, items.size() * sizeof *wide, cudaMemcpyDeviceToHost);
    return items;
  }

  static void Send(const OpContext& ctx, const std::vector<int64_t>& items, int64_t* target) {
    Copy(ctx, target, items.data(), items.size() * sizeof *target, cudaMemcpyHostToDevice);
  }

  template <class Body>
  static void ForEachInRows(const OpContext& ctx, int64_t rows, int64_t width, Body body) {
    ctx.ForEach(rows * width, OPBOOK_LAMBDA(int64_t i) { body(i / width, i % width); });
  }

  template <class T>
  static void Gather(const OpContext& ctx, const T* weight, Indices ids, int64_t width, T* output) {
    ctx.ForEach(
        ids.count * width,
        OPBOOK_LAMBDA(int64_t i) { output[i] = weight[ids[i / width] * width + i % width]; });
  }

  template <class T>
  static void Multiply(const OpContext& ctx, Csr<T> a, const T* dense, int64_t width, T* output,
                       int rung) {
    const cudaStream_t stream = ctx.stream();
    if (rung == 1) {
      MultiplyByRow<<<BlocksFor(a.rows(), kWarps), kThreads, 0, stream>>>(a, dense, width, output);
      return;
    }
    Accumulate(ctx, a.rows() * width, output, [&](ComputeType<T>* sums) {
      MultiplyByChunk<<<BlocksForChunks(a.indices), kThreads, 0, stream>>>(a, dense, width, sums);
    });
  }

  template <class T>
  static void SampledProduct(const OpContext& ctx, Csr<T> a, const T* dy, const T* dense,
                             int64_t width, T* d_values) {
    DotByChunk<<<BlocksForChunks(a.indices), kThreads, 0, ctx.stream()>>>(a, dy, dense, width,
                                                                          d_values);
  }

  template <class T>
  static void MultiplyTransposed(const OpContext& ctx, Csr<T> a, const T* dy, int64_t columns,
                                 int64_t width, T* output) {
    Accumulate(ctx, columns * width, output, [&](ComputeType<T>* sums) {
      ScatterByChunk<<<BlocksForChunks(a.indices), kThreads, 0, ctx.stream()>>>(a, dy, width, sums);
    });
  }
};

OPBOOK_EXTEND_OP(spmm).set_forward(Spmm<Gpu>).set_backward(SpmmBackward<Gpu>);
OPBOOK_EXTEND_OP(embedding).set_forward(Embedding<Gpu>).set_backward(EmbeddingBackward<Gpu>);
OPBOOK_EXTEND_OP(coalesce).set_forward(Coalesce<Gpu>);
OPBOOK_EXTEND_OP(adagrad_rows).set_forward(AdagradRows<Gpu>);

}  // namespace

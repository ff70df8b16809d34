// The ops, and their loops for the CPU.
#include "sparse.h"

using namespace opbook;

namespace {

// How many rows, of this much work in all, are worth a thread.
int64_t GrainFor(int64_t rows, int64_t work) { return 4 * kGrain * rows / (work + 1) + 1; }

// Asks for a row of `dense` that a later entry will need, while this entry is being worked on.
template <class T>
OPBOOK_INLINE void Prefetch(Indices indices, int64_t entry, const T* dense, int64_t width,
                            int64_t count) {
  constexpr int kAhead = 8;
  PrefetchRow(dense + indices[std::min(entry + kAhead, indices.count - 1)] * width, count);
}

// [row]
// Computes one row of the product from column `first` on: in tiles of kTile, and then narrower
// ones.
template <int kTile, class T>
OPBOOK_INLINE void MultiplyRow(const Csr<T>& a, int64_t row, const T* dense, int64_t width,
                               int64_t first, T* output) {
  for (; first + kTile <= width; first += kTile) {
    ComputeType<T> sums[kTile] = {};  // These stay in registers.
    for (int64_t entry = a.indptr[row], end = a.indptr[row + 1]; entry < end; ++entry) {
      Prefetch(a.indices, entry, dense + first, width, kTile);
      const T* source = dense + a.indices[entry] * width + first;
      const auto value = a.value(entry);
      for (int j = 0; j < kTile; ++j) sums[j] += value * source[j];
    }
    std::copy_n(sums, kTile, output + row * width + first);
  }
  if constexpr (kTile > 1) MultiplyRow<kTile / 4>(a, row, dense, width, first, output);
}
// [/row]

template <class T, class C = ComputeType<T>>
OPBOOK_INLINE C Dot(const T* x, const T* y, int64_t count) {
  return VectorSum<C>(count, [=](int64_t j) { return C(x[j]) * y[j]; });
}

struct Cpu {
  template <class IsBad>
  static int64_t FindFirst(const OpContext&, int64_t count, IsBad is_bad) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) found |= is_bad(i);  // With no exit, this is vectorized.
    int64_t first = found ? 0 : count;
    while (first < count && !is_bad(first)) ++first;
    return first;
  }

  static std::vector<int64_t> Fetch(const OpContext&, Indices indices) {
    std::vector<int64_t> items(indices.count);
    for (int64_t i = 0; i < indices.count; ++i) items[i] = indices[i];
    return items;
  }

  static void Send(const OpContext&, const std::vector<int64_t>& items, int64_t* target) {
    std::copy(items.begin(), items.end(), target);
  }

  template <class Body>
  static void ForEachInRows(const OpContext& ctx, int64_t rows, int64_t width, Body whole) {
    ctx.ParallelFor(rows, GrainFor(rows, rows * width), [&](int64_t begin, int64_t end) {
      const Body body = whole;  // A local copy stays in registers.
      for (int64_t i = begin; i < end; ++i) {
        OPBOOK_SIMD
        for (int64_t j = 0; j < width; ++j) body(i, j);
      }
    });
  }

  template <class T>
  static void Gather(const OpContext& ctx, const T* weight, Indices ids, int64_t width, T* output) {
    ctx.ParallelFor(ids.count, GrainFor(1, width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Prefetch(ids, i, weight, width, std::min<int64_t>(width, 64));
        std::copy_n(weight + ids[i] * width, width, output + i * width);
      }
    });
  }

  template <class T>
  static void Multiply(const OpContext& ctx, Csr<T> whole, const T* dense, int64_t width, T* output,
                       int) {
    const int64_t grain = GrainFor(whole.rows(), (whole.indices.count + whole.rows()) * width);
    ctx.ParallelFor(whole.rows(), grain, [&](int64_t begin, int64_t end) {
      const Csr<T> a = whole;
      for (int64_t row = begin; row < end; ++row) MultiplyRow<64>(a, row, dense, width, 0, output);
    });
  }

  // [sampled]
  template <class T>
  static void SampledProduct(const OpContext& ctx, Csr<T> a, const T* dy, const T* dense,
                             int64_t width, T* d_values) {
    ctx.ParallelFor(
        a.rows(), GrainFor(a.rows(), a.indices.count * width), [=](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            for (int64_t entry = a.indptr[row]; entry < a.indptr[row + 1]; ++entry) {
              Prefetch(a.indices, entry, dense, width, std::min<int64_t>(width, 64));
              d_values[entry] = Dot(dy + row * width, dense + a.indices[entry] * width, width);
            }
          }
        });
  }
  // [/sampled]

  // [transposed]
  template <class T>
  static void MultiplyTransposed(const OpContext& ctx, Csr<T> a, const T* dy, int64_t columns,
                                 int64_t width, T* output) {
    // 1. Count each column's entries. The running total is where each column starts.
    const int64_t nnz = a.indices.count;
    std::vector<int64_t> starts(columns + 2);
    for (int64_t entry = 0; entry < nnz; ++entry) ++starts[a.indices[entry] + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());

    // 2. Put each entry in its column's next free place. That moves each start on to the next.
    int64_t* rows = ctx.TempSpace<int64_t>(nnz);
    T* values = ctx.TempSpace<T>(nnz);
    for (int64_t row = 0; row < a.rows(); ++row) {
      for (int64_t entry = a.indptr[row], end = a.indptr[row + 1]; entry < end; ++entry) {
        const int64_t place = starts[a.indices[entry] + 1]++;
        rows[place] = row;
        values[place] = a.value(entry);
      }
    }
    const Csr<T> transposed{values, {rows, nnz, true}, {starts.data(), columns + 1, true}};
    Multiply(ctx, transposed, dy, width, output, /*rung=*/1);
  }
  // [/transposed]
};

const auto kIndexTypes = DType::kInt32 | DType::kInt64;
// In half precision, the history would lose a small gradient's square.
const auto kWideTypes = DType::kFloat32 | DType::kFloat64;

}  // namespace

// [register]
OPBOOK_REGISTER_OP(spmm)
    .describe("A CSR matrix times a dense one. Indices may be in any order, and repeated ones add.")
    .set_params<SpmmParam>()
    .add_input("values", kFloatTypes, "(nnz)")
    .add_input("dense", kFloatTypes, "(columns, width)")
    .add_input("indices", kIndexTypes, "(nnz)")
    .add_input("indptr", kIndexTypes, "(rows + 1)")
    .add_output("output", kFloatTypes, "(rows, width)")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(Spmm<Cpu>)
    .set_backward(SpmmBackward<Cpu>, /*needs=*/{"values", "dense", "indices", "indptr"});
// [/register]

// [register_embedding]
OPBOOK_REGISTER_OP(embedding)
    .describe("The row of the weight that each id names. The gradient is dense.")
    .add_input("weight", kFloatTypes, "(count, width)")
    .add_input("ids", kIndexTypes, "(...)")
    .add_output("output", kFloatTypes, "(..., width)")
    .set_batch_axes()
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(Embedding<Cpu>)
    .set_backward(EmbeddingBackward<Cpu>, /*needs=*/{"ids"});

OPBOOK_REGISTER_OP(coalesce)
    .describe("The sum of the rows that share each id, and those ids in rising order.")
    .add_input("values", kFloatTypes, "(..., width)")
    .add_input("ids", kIndexTypes, "(...)")
    .add_output("sums", kFloatTypes, "(distinct, width)")
    .add_output("rows", DType::kInt64, "(distinct)")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(Coalesce<Cpu>);

OPBOOK_REGISTER_OP(adagrad_rows)
    .describe("A step of Adagrad, in place, on just the rows that the gradient has.")
    .set_params<AdagradParam>()
    .add_input("weight", kWideTypes, "(count, width)")
    .add_input("history", kWideTypes, "(count, width)")
    .add_input("grad", kWideTypes, "(distinct, width)")
    .add_input("rows", kIndexTypes, "(distinct)")
    .set_written({"weight", "history"})
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(AdagradRows<Cpu>);
// [/register_embedding]

// The four ops, as far as the CPU and the GPU share them. sparse.cc and sparse.cu each define a
// `Device`, which has the kernels.
#pragma once

#include <opbook/op.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

struct SpmmParam {
  int rung;
  OPBOOK_DECLARE_PARAMETER(SpmmParam) {
    OPBOOK_DECLARE_FIELD(rung).set_default(2).set_range(1, 2).describe("Which CUDA kernel to use.");
  }
};

struct AdagradParam {
  double lr, eps;
  OPBOOK_DECLARE_PARAMETER(AdagradParam) {
    OPBOOK_DECLARE_FIELD(lr).set_default(0.01).describe("The learning rate.");
    OPBOOK_DECLARE_FIELD(eps).set_default(1e-10).describe("It keeps the divisor from being zero.");
  }
};

// A vector of int32, as SciPy has, or of int64, as PyTorch has.
struct Indices {
  const void* data;
  int64_t count;
  bool is_wide;

  static Indices Of(const opbook::TBlob& array) {
    return {array.bytes(), array.Size(), array.itemsize() == 8};
  }
  OPBOOK_INLINE int64_t operator[](int64_t i) const {
    return is_wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

// [csr]
// Row r has the entries from indptr[r] up to indptr[r + 1]. With no `values`, each is 1.
template <class T>
struct Csr {
  const T* values;
  Indices indices, indptr;

  OPBOOK_INLINE int64_t rows() const { return indptr.count - 1; }
  OPBOOK_INLINE opbook::ComputeType<T> value(int64_t entry) const {
    return values ? opbook::ComputeType<T>(values[entry]) : 1;
  }
};
// [/csr]

// [checks]
// Each of these says whether item i breaks a rule. Device::FindFirst gives the first that does.
struct IsOutOfRange {
  Indices indices;
  int64_t size;
  OPBOOK_INLINE bool operator()(int64_t i) const { return indices[i] < 0 || indices[i] >= size; }
};

struct IsBadIndptr {
  Indices indptr;
  int64_t nnz;
  OPBOOK_INLINE bool operator()(int64_t i) const {
    if (i == indptr.count - 1 && indptr[i] != nnz) return true;
    return i == 0 ? indptr[i] != 0 : indptr[i] < indptr[i - 1];
  }
};
// [/checks]

struct IsNotRising {
  Indices rows;
  OPBOOK_INLINE bool operator()(int64_t i) const { return i > 0 && rows[i] <= rows[i - 1]; }
};

template <class Device>
Indices CheckedIndices(const opbook::OpContext& ctx, const opbook::TBlob& array, int64_t size) {
  const Indices indices = Indices::Of(array);
  const int64_t bad = Device::FindFirst(ctx, indices.count, IsOutOfRange{indices, size});
  OPBOOK_CHECK(bad == indices.count, array.name(), "[", bad, "] must be at least 0 and less than ",
               size, "; got ", Device::Fetch(ctx, indices)[bad]);
  return indices;
}

template <class Device, class T>
Csr<T> CheckedCsr(const opbook::ForwardCall& call) {
  const Indices indices = CheckedIndices<Device>(call.ctx, call.inputs[2], call.inputs[1].size(0));
  const Indices indptr = Indices::Of(call.inputs[3]);
  const int64_t bad = Device::FindFirst(call.ctx, indptr.count, IsBadIndptr{indptr, indices.count});
  OPBOOK_CHECK(bad == indptr.count, "indptr must go from 0 to ", indices.count,
               ", the number of values, and never fall; got indptr[", bad,
               "] = ", Device::Fetch(call.ctx, indptr)[bad]);
  return {call.inputs[0].dptr<T>(), indices, indptr};
}

template <class Device>
void Spmm(const opbook::ForwardCall& call) {
  const opbook::TBlob &dense = call.inputs[1], &output = call.outputs[0];
  OPBOOK_FLOAT_SWITCH(dense.dtype(), T, {
    Device::Multiply(call.ctx, CheckedCsr<Device, T>(call), dense.dptr<T>(), dense.size(1),
                     output.dptr<T>(), call.params<SpmmParam>().rung);
  });
}

template <class Device>
void SpmmBackward(const opbook::BackwardCall& call) {
  const opbook::TBlob& dense = call.inputs[1];
  OPBOOK_FLOAT_SWITCH(dense.dtype(), T, {
    const Csr<T> a = CheckedCsr<Device, T>(call);
    const T* dy = call.out_grads[0].dptr<T>();
    if (call.wants(0)) {
      Device::SampledProduct(call.ctx, a, dy, dense.dptr<T>(), dense.size(1),
                             call.in_grads[0].dptr<T>());
    }
    if (call.wants(1)) {
      Device::MultiplyTransposed(call.ctx, a, dy, dense.size(0), dense.size(1),
                                 call.in_grads[1].dptr<T>());
    }
  });
}

template <class Device>
void Embedding(const opbook::ForwardCall& call) {
  const opbook::TBlob& weight = call.inputs[0];
  const Indices ids = CheckedIndices<Device>(call.ctx, call.inputs[1], weight.size(0));
  OPBOOK_FLOAT_SWITCH(weight.dtype(), T, {
    Device::Gather(call.ctx, weight.dptr<T>(), ids, weight.size(1), call.outputs[0].dptr<T>());
  });
}

struct Count {
  int64_t* numbers;
  OPBOOK_INLINE void operator()(int64_t, int64_t j) const { numbers[j] = j; }
};

// A lookup is a product with a matrix that has a single 1 in each row.
template <class Device>
void EmbeddingBackward(const opbook::BackwardCall& call) {
  const opbook::TBlob& weight = call.inputs[0];
  const Indices ids = CheckedIndices<Device>(call.ctx, call.inputs[1], weight.size(0));
  int64_t* indptr = call.ctx.TempSpace<int64_t>(ids.count + 1);
  Device::ForEachInRows(call.ctx, 1, ids.count + 1, Count{indptr});
  OPBOOK_FLOAT_SWITCH(weight.dtype(), T, {
    Device::MultiplyTransposed(call.ctx, Csr<T>{nullptr, ids, {indptr, ids.count + 1, true}},
                               call.out_grads[0].dptr<T>(), weight.size(0), weight.size(1),
                               call.in_grads[0].dptr<T>());
  });
}

// [coalesce]
template <class Device>
void Coalesce(const opbook::ForwardCall& call) {
  // 1. Sort the positions by id. That is done on the host, which must learn the outputs' size.
  const std::vector<int64_t> ids = Device::Fetch(call.ctx, Indices::Of(call.inputs[1]));
  std::vector<int64_t> order(ids.size()), rows, indptr;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](auto i, auto j) { return ids[i] < ids[j]; });

  // 2. Each run of one id is a row of a CSR matrix of ones.
  for (size_t i = 0; i < order.size(); ++i) {
    if (i > 0 && ids[order[i]] == rows.back()) continue;
    rows.push_back(ids[order[i]]);
    indptr.push_back(i);
  }
  indptr.push_back(order.size());

  // 3. Multiplying by that matrix sums each run.
  const opbook::TBlob& values = call.inputs[0];
  const int64_t count = rows.size(), width = values.size(-1);
  call.ctx.AllocateOutput(0, {count, width});
  call.ctx.AllocateOutput(1, {count});
  Device::Send(call.ctx, rows, call.outputs[1].dptr<int64_t>());
  const auto on_device = [&](const std::vector<int64_t>& items) {
    int64_t* copy = call.ctx.TempSpace<int64_t>(items.size());
    Device::Send(call.ctx, items, copy);
    return Indices{copy, static_cast<int64_t>(items.size()), true};
  };
  OPBOOK_FLOAT_SWITCH(values.dtype(), T, {
    Device::Multiply(call.ctx, Csr<T>{nullptr, on_device(order), on_device(indptr)},
                     values.dptr<T>(), width, call.outputs[0].dptr<T>(), /*rung=*/2);
  });
}
// [/coalesce]

// [adagrad]
template <class T, class C = opbook::ComputeType<T>>
struct AdagradStep {
  T *weight, *history;
  const T* grad;
  Indices rows;
  int64_t width;
  C lr, eps;

  // Updates column j of the gradient's row i.
  OPBOOK_INLINE void operator()(int64_t i, int64_t j) const {
    const int64_t at = rows[i] * width + j;
    const C g = grad[i * width + j], squares = history[at] + g * g;
    history[at] = squares;
    weight[at] = weight[at] - lr * g / (std::sqrt(squares) + eps);
  }
};
// [/adagrad]

template <class Device>
void AdagradRows(const opbook::ForwardCall& call) {
  const opbook::Blobs in = call.inputs;
  const Indices rows = CheckedIndices<Device>(call.ctx, in[3], in[0].size(0));
  const int64_t bad = Device::FindFirst(call.ctx, rows.count, IsNotRising{rows});
  OPBOOK_CHECK(bad == rows.count, "rows must rise, as those from coalesce do; got rows[", bad,
               "] = ", Device::Fetch(call.ctx, rows)[bad]);
  const auto& param = call.params<AdagradParam>();
  OPBOOK_FLOAT_SWITCH(in[0].dtype(), T, {
    using C = opbook::ComputeType<T>;
    Device::ForEachInRows(call.ctx, rows.count, in[0].size(1),
                          AdagradStep<T>{in[0].dptr<T>(), in[1].dptr<T>(), in[2].dptr<T>(), rows,
                                         in[0].size(1), C(param.lr), C(param.eps)});
  });
}

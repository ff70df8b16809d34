// nearest_distance on the GPU. The tree is built on the host, and its state keeps a device copy.
#include <opbook/op.h>

#include <memory>

#include "kd_tree.h"

using namespace opbook;

namespace {

// [state]
struct DeviceTree {
  KdTree on_host;
  KdSearch on_device{};
  std::vector<std::unique_ptr<void, cudaError_t (*)(void*)>> memory;  // freed with the state

  template <class Item>
  const Item* Upload(const std::vector<Item>& items, cudaStream_t stream) {
    Item* copy = nullptr;
    const size_t bytes = items.size() * sizeof(Item);
    OPBOOK_CUDA_CHECK(cudaMalloc(&copy, bytes));
    memory.emplace_back(copy, cudaFree);
    OPBOOK_CUDA_CHECK(cudaMemcpyAsync(copy, items.data(), bytes, cudaMemcpyHostToDevice, stream));
    return copy;
  }
};

template <class T>
KdSearch TreeFor(const ForwardCall& call) {
  DeviceTree& tree = call.state.get<DeviceTree>();
  const cudaStream_t stream = call.ctx.stream();
  const int64_t count = call.inputs[1].size(0), dims = call.inputs[1].size(1);
  OPBOOK_CHECK(count > 0 && dims > 0, "cloud must not be empty; got ", call.inputs[1].shape());

  // The host cannot read the cloud where it is. It must ask for a copy, and wait.
  std::vector<T> cloud(count * dims);
  OPBOOK_CUDA_CHECK(cudaMemcpyAsync(cloud.data(), call.inputs[1].dptr<T>(),
                                    cloud.size() * sizeof(T), cudaMemcpyDeviceToHost, stream));
  OPBOOK_CUDA_CHECK(cudaStreamSynchronize(stream));

  if (!tree.on_host.Holds(cloud.data(), count, dims)) {
    for (int64_t i = 0; i < count * dims; ++i) {
      OPBOOK_CHECK(std::isfinite(cloud[i]), "cloud must be finite; got ", cloud[i], " in row ",
                   i / dims);
    }
    DeviceTree fresh;
    fresh.on_host = KdTree(cloud.data(), count, dims, std::vector<int64_t>(count).data());
    fresh.on_device =
        fresh.on_host.Search([&](auto& items) { return fresh.Upload(items, stream); });
    OPBOOK_CUDA_CHECK(cudaStreamSynchronize(stream));  // The next call may be on another stream.
    tree = std::move(fresh);
  }
  return tree.on_device;
}
// [/state]

// [kernels]
template <class T>
void Forward(const ForwardCall& call) {
  const KdSearch tree = TreeFor<T>(call);
  const T* points = call.inputs[0].dptr<T>();
  T* distance = call.outputs[0].dptr<T>();
  int64_t* nearest = call.outputs[1].dptr<int64_t>();
  call.ctx.ForEach(
      call.outputs[0].Size(), OPBOOK_LAMBDA(int64_t i) {
        const KdSearch::Match match = tree.Nearest(points + i * tree.dims);
        distance[i] = sqrt(match.squared_distance);
        nearest[i] = match.index;
      });
}

template <class T>
__global__ void Gradient(const T* points, const T* cloud, const T* distance, const int64_t* nearest,
                         const T* dy, int64_t count, int64_t dims, T* d_points, T* d_cloud) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t here = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; here < count;
       here += threads) {
    const int64_t i = here / dims, there = nearest[i] * dims + here % dims;
    const T slope = distance[i] == 0 ? 0 : dy[i] * (points[here] - cloud[there]) / distance[i];
    d_points[here] = slope;
    if (d_cloud) atomicAdd(&d_cloud[there], -slope);  // Points may share a neighbour.
  }
}
// [/kernels]

template <class T>
void Backward(const BackwardCall& call) {
  const cudaStream_t stream = call.ctx.stream();
  const int64_t count = call.inputs[0].Size();
  T* d_cloud = call.wants(1) ? call.in_grads[1].dptr<T>() : nullptr;
  if (d_cloud)
    OPBOOK_CUDA_CHECK(cudaMemsetAsync(d_cloud, 0, call.inputs[1].Size() * sizeof(T), stream));
  Gradient<T><<<BlocksFor(count, 256), 256, 0, stream>>>(
      call.inputs[0].dptr<T>(), call.inputs[1].dptr<T>(), call.outputs[0].dptr<T>(),
      call.outputs[1].dptr<int64_t>(), call.out_grads[0].dptr<T>(), count, call.inputs[1].size(1),
      call.in_grads[0].dptr<T>(), d_cloud);
}

bool IsFloat32(const ForwardCall& call) { return call.inputs[0].dtype() == DType::kFloat32; }

// [register]
OPBOOK_EXTEND_OP(nearest_distance)
    .set_state<DeviceTree>()
    .set_forward([](auto& call) { IsFloat32(call) ? Forward<float>(call) : Forward<double>(call); })
    .set_backward([](auto& call) {
      IsFloat32(call) ? Backward<float>(call) : Backward<double>(call);
    });
// [/register]

}  // namespace

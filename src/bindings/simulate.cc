// The simulator's engine, for opbook/_sim.
#include <dlfcn.h>
#include <pybind11/stl.h>

#include "device.h"
#include "sim/call.h"

namespace opbook::bindings {
namespace {

// What may be written comes first, since an output can be an input too.
std::vector<sim::Region> RegionsOf(const Node& node, const OpbookComputeArgs& args) {
  std::vector<sim::Region> regions;
  const auto add = [&](const OpbookTensor& tensor, const Argument& argument, bool is_writable) {
    if (IsAbsent(tensor) || !tensor.data) return;
    const auto itemsize = static_cast<size_t>(ItemSize(tensor));
    regions.insert(is_writable ? regions.begin() : regions.end(),
                   {reinterpret_cast<uintptr_t>(tensor.data), Count(tensor) * itemsize, itemsize,
                    argument.name, is_writable});
  };
  const Signature& signature = node.signature();
  for (int i = 0; i < args.num_inputs; ++i)
    add(args.inputs[i], signature.inputs[i], signature.inputs[i].aux);
  for (int i = 0; i < args.num_outputs; ++i) add(args.outputs[i], signature.outputs[i], true);
  return regions;
}

// What a call leaves, once the simulator is free again.
struct Outcome {
  sim::Image image;
  std::optional<sim::Finding> finding;
  std::vector<sim::LaunchReport> launches;
  int synchronizations = 0;

  // As an offset in the library's file, inside the call instruction.
  uintptr_t Offset(uintptr_t return_address) const { return return_address - image.base - 1; }
};

py::object FindingOf(const Outcome& outcome) {
  if (!outcome.finding) return py::none();
  py::list events;
  for (const sim::Event& event : outcome.finding->events) {
    std::vector<uintptr_t> offsets;
    for (const uintptr_t call : event.calls) {
      if (outcome.image.Holds(call)) offsets.push_back(outcome.Offset(call));
    }
    events.append(py::make_tuple(event.what, offsets));
  }
  return py::make_tuple(outcome.finding->kind, outcome.finding->kernel, events);
}

py::list LaunchesOf(const Outcome& outcome) {
  const auto sizes = [](sim::Dim size) { return py::make_tuple(size.x, size.y, size.z); };
  py::list launches;
  for (const sim::LaunchReport& launch : outcome.launches) {
    py::list sites;
    for (const sim::Site& site : launch.sites) {
      sites.append(py::make_tuple(outcome.Offset(site.pc), site.array, int(site.kind),
                                  site.is_shared, site.bytes, site.requests, site.cost, site.least,
                                  site.sample));
    }
    launches.append(py::make_tuple(launch.kernel, sizes(launch.grid), sizes(launch.block),
                                   launch.shared_bytes, sites));
  }
  return launches;
}

void CheckSignals() {
  const GilHolder gil;
  if (PyErr_CheckSignals()) throw py::error_already_set();
}

}  // namespace

void RunSimulated(py::handle device, const Node& node, Invocation& invocation) {
  const auto [finds_races, counts] = device.attr("mode")().cast<std::pair<bool, bool>>();
  const OpbookComputeArgs& args = invocation.kernel_args();
  Outcome outcome;
  std::exception_ptr failure, interruption;
  PyThreadState* saved = PyEval_SaveThread();
  try {
    sim::Call call(args.stream, reinterpret_cast<void*>(invocation.kernel().Code()));
    call.finds_races = finds_races;
    call.counts = counts;
    call.poll = CheckSignals;
    call.regions = RegionsOf(node, args);
    try {
      invocation.Run();
    } catch (...) {
      failure = std::current_exception();
    }
    interruption = call.failure;
    outcome = {call.image(), std::move(call.finding), std::move(call.launches),
               call.synchronizations};
  } catch (...) {
    interruption = std::current_exception();
  }
  RetakeGil(saved);
  if (interruption) std::rethrow_exception(interruption);
  if (outcome.finding || counts) {
    CallPython(device.attr("report"),
               py::make_tuple(node.name(), py::bytes(outcome.image.path), FindingOf(outcome),
                              LaunchesOf(outcome), outcome.synchronizations));
  }
  if (failure) std::rethrow_exception(failure);
}

void BindSimulator(py::module_& module) {
  module.def("connect_simulator", [](const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
    void* connect = library ? dlsym(library, "opbook_sim_connect") : nullptr;
    if (!connect) Fail(OPBOOK_ERROR_LOAD, path, " is not a loaded build for the simulator");
    reinterpret_cast<void (*)(const sim::Engine*)>(connect)(&sim::TheEngine());
  });
  module.def("simulator_padding", &sim::PaddingFor);
  module.def("simulator_heap_bytes", &sim::AllocatedBytes);
}

}  // namespace opbook::bindings

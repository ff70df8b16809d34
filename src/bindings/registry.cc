// Libraries and op definitions, as Python sees them. Both live for ever, so Python only borrows.
#include "runtime/registry.h"

#include <pybind11/stl.h>

#include "python.h"
#include "runtime/compose.h"
#include "runtime/isa.h"

namespace opbook::bindings {

void BindRegistry(py::module_& module) {
  constexpr auto kBorrow = py::return_value_policy::reference;
  py::class_<Param>(module, "Param")
      .def_readonly("name", &Param::name)
      .def_readonly("keyword", &Param::keyword)
      .def_readonly("doc", &Param::doc)
      .def_readonly("type", &Param::type)
      .def_readonly("flags", &Param::flags)
      .def_readonly("choices", &Param::choices)
      .def_property_readonly("default",
                             [](const Param& param) { return FromValue(param.default_value); })
      .def_property_readonly("sample", [](const Param& param) { return FromValue(param.Sample()); })
      .def_property_readonly("expected", &Param::Expected);

  py::class_<Library, std::unique_ptr<Library, py::nodelete>>(module, "Library")
      .def_readonly("name", &Library::name)
      .def_property_readonly("path", [](const Library& library) { return py::bytes(library.path); })
      .def_property_readonly("is_native",
                             [](const Library& library) { return !library.path.empty(); })
      .def_readonly("ops", &Library::ops, kBorrow);

  py::class_<Op, std::unique_ptr<Op, py::nodelete>>(module, "Definition")
      .def_readonly("name", &Op::name)
      .def_readonly("doc", &Op::doc)
      .def_readonly("library", &Op::library, kBorrow)
      .def_readonly("params", &Op::params, kBorrow)
      .def_readonly("takes_list", &Op::takes_list)
      .def_readonly("has_python_kernel", &Op::has_front_end_kernel)
      .def_property_readonly("has_python_gradient",
                             [](const Op& op) {
                               const Attribute* gradient = op.Find("FGradient");
                               return gradient && gradient->is_front_end;
                             })
      .def_property_readonly("has_state", [](const Op& op) { return op.create_state != nullptr; })
      .def_property_readonly("attributes", [](const Op& op) {
        py::list items;
        for (const Attribute& attribute : op.attributes) {
          items.append(
              py::make_tuple(attribute.name, attribute.device,
                             attribute.function ? py::ellipsis() : FromValue(attribute.value)));
        }
        return items;
      });

  // Paths come as bytes, since they need not be UTF-8.
  module.def("load_library", &LoadLibrary, kBorrow);
  module.def("load_unlisted", &LoadUnlisted, kBorrow);
  module.def("builtin_library", &BuiltinLibrary, kBorrow);
  module.def("find_op", &FindOp, kBorrow);
  module.def("all_ops", &AllOps, kBorrow);
  module.def("remove_op", &RemoveOp);
  // With `module` the op is defined there; with `old` it takes that one's place; else it is
  // unlisted.
  module.def(
      "compose",
      [](const Op& base,
         const std::vector<std::tuple<const Op*, std::string, std::string, std::string>>& given,
         std::optional<std::string> module_name, const Op* old) -> const Op& {
        std::vector<Part> parts;
        for (const auto& [home, attribute, from, to] : given)
          parts.push_back({home, attribute, from, to});
        std::unique_ptr<Op> op = Compose(base, parts);
        if (old) return ReplaceOp(*old, std::move(op));
        return module_name ? DefineOp(*module_name, std::move(op))
                           : KeepUnlisted(base.library->name, std::move(op));
      },
      kBorrow);
  module.def("keyword_for", &KeywordFor);
  module.def("cpu_isa", &CpuIsa);
  module.def("best_build_of", [](const std::string& path) { return py::bytes(BestBuildOf(path)); });
}

}  // namespace opbook::bindings

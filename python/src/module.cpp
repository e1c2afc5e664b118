// egg._core, which only the package's own Python files call. egg/_core.pyi gives its types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "gpu/host/choice.hpp"
#include "python/src/bindings.hpp"

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's own signature
NB_MODULE(_core, module) {
  namespace nb = nanobind;
  // Objects that a program leaves in a cycle or a thread at exit are no fault of egg's.
  nb::set_leak_warnings(false);
  const nb::exception<egg::error> refusal(module, "Error", PyExc_ValueError);
  refusal.attr("__module__") = "egg";
  refusal.attr("__doc__") = "A shape, an option or a file that egg refuses. The message names it.";
  module.attr("version") = EGG_VERSION;
  module.def("backends", [] { return egg::detail::gpu::backend_choice().usable(); });
  egg::python::bind_kernels(module);
  egg::python::bind_optimizer(module);
  egg::python::bind_training(module);
  egg::python::bind_pretrained(module);
}

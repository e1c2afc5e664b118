// `real_optimizer` and its members. egg/_optimizer.py knows the arrays' names, shapes and types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "egg/es.hpp"
#include "python/src/array.hpp"
#include "python/src/bindings.hpp"

namespace egg::python {
namespace {

using namespace nb::literals;
using search = guarded<real_optimizer<>>;
using members = real_population<>;

/// The fields of a `real_parameter`.
using parameter_fields = std::tuple<std::string, nb::object, std::size_t, double, bool>;

void make_search(search* self, const std::vector<parameter_fields>& fields, double sigma,
                 std::size_t population, std::uint64_t seed, std::uint8_t noise, double lr,
                 double weight_decay, int threads) {
  std::deque<array> held;
  std::vector<real_parameter> parameters;
  parameters.reserve(fields.size());
  for (const auto& [name, values, rows, sigma_scale, is_int8] : fields) {
    parameters.push_back({name, held.emplace_back(values, "a parameter").values<const float>(),
                          rows, sigma_scale, is_int8});
  }
  const nb::gil_scoped_release others_may_run;
  new (self) search(real_optimizer<>(
      parameters, {sigma, population, seed, real_noise{noise}, lr, weight_decay, threads}));
}

/// Without `some`, it is the whole population's. The step ends once all members have been told.
void tell(search& self, nb::handle scores, const members* some) {
  array given(scores, "fitness");
  const std::span<const double> fitness = given.values<const double>();
  self.use([&](real_optimizer<>& inner) {
    if (some == nullptr) {
      inner.tell(fitness);
      return;
    }
    inner.tell_slice(*some, fitness);
    if (inner.is_told()) inner.finish_step();
  });
}

void copy_weights(search& self, std::size_t index, nb::handle y) {
  array out(y, "out");
  const std::span<float> to = out.values<float>();
  self.use([&](const real_optimizer<>& inner) {
    detail::require(inner.weights({index}).size() == to.size(), "out has the wrong size");
    std::ranges::copy(inner.weights({index}), to.begin());
  });
}

void write_members(const members& self, std::size_t index, std::size_t start, std::size_t count,
                   nb::handle y) {
  array out(y, "out");
  const std::span<float> to = out.values<float>();
  if (count == 0) return;
  const nb::gil_scoped_release others_may_run;
  self.slice(start, count).weights({index}, {to.data(), count, to.size() / count});
}

void multiply_members(const members& self, std::size_t matrix, nb::handle x, nb::handle y,
                      std::optional<std::size_t> bias) {
  array in(x, "x");
  array out(y, "out");
  const matrix_view<const float> from = in.rows<const float>();
  const matrix_view<float> to = out.rows<float>();
  const nb::gil_scoped_release others_may_run;
  self.linear({matrix}, from, to, bias ? std::optional(parameter_id{*bias}) : std::nullopt);
}

}  // namespace

void bind_optimizer(nb::module_& module) {
  nb::class_<members>(module, "Population")
      .def("__len__", &members::size)
      .def_prop_ro("first", &members::first)
      .def("slice", &members::slice)
      .def("shard", &members::shard)
      .def("weights", &write_members)
      .def("linear", &multiply_members, "matrix"_a, "x"_a, "y"_a, "bias"_a.none())
      .def("observations", [](const members& self) { return python_bytes(self.observations()); })
      .def("__getstate__", [](const members& self) { return python_bytes(self.save()); })
      .def("__setstate__", [](members& self, const nb::bytes& saved) {
        new (&self) members(members::restore(bytes_of(saved)));
      });

  // Each of these calls one function of the optimiser.
  const auto calling = [](auto function) {
    return [function](search& self) {
      return self.use([&](const real_optimizer<>& inner) { return (inner.*function)(); });
    };
  };
  nb::class_<search>(module, "Search")
      .def("__init__", &make_search)
      .def("__init__",
           [](search* self, const nb::bytes& saved, int threads) {
             new (self) search(real_optimizer<>::restore(bytes_of(saved), threads));
           })
      .def("ask", calling(&real_optimizer<>::ask))
      .def("steps", calling(&real_optimizer<>::steps))
      .def("untold", calling(&real_optimizer<>::untold))
      .def("lr", calling(&real_optimizer<>::lr))
      .def("weights_hash", calling(&real_optimizer<>::weights_hash))
      .def("weights", &copy_weights)
      .def("tell", &tell, "fitness"_a, "members"_a.none())
      .def("observe",
           [](search& self, const nb::bytes& seen) {
             const std::span<const std::byte> bytes = bytes_of(seen);
             self.use([&](real_optimizer<>& inner) { inner.observe(bytes); });
           })
      .def("save", [](search& self) {
        return python_bytes(self.use([](const real_optimizer<>& inner) { return inner.save(); }));
      });
}

}  // namespace egg::python

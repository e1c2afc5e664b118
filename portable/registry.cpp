#include "portable/registry.hpp"

#include <string>
#include <vector>

#include "egg/arch/cpu.hpp"
#include "egg/io/printable.hpp"
#include "portable/tables.hpp"

namespace egg::detail {
namespace {

std::vector<const kernel_table*> usable_tables() {
  std::vector<const kernel_table*> usable;
#ifdef EGG_HAS_VARIANT_AVX2
  if (cpu_has_avx2()) usable.push_back(&tables::avx2);
#endif
#ifdef EGG_HAS_VARIANT_NEON
  usable.push_back(&tables::neon);
#endif
  usable.push_back(&reference_table);
  return usable;
}

}  // namespace

std::vector<std::string> usable_backends() {
  std::vector<std::string> names;
  for (const kernel_table* kernels : usable_tables()) names.emplace_back(kernels->name);
  return names;
}

backend find_backend(const std::string& name) {
  std::string choices = "auto";
  for (const kernel_table* kernels : usable_tables()) {
    if (name == "auto" || name == kernels->name) {
      return kernels == &reference_table ? reference_backend() : verified_backend(*kernels);
    }
    choices += std::string(", ") + kernels->name;
  }
  throw option_error("back end '" + printable(name, false) + "' cannot run here: choose from " +
                     choices);
}

}  // namespace egg::detail

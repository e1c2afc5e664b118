#include "portable/registry.hpp"

#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "egg/arch/cpu.hpp"
#include "egg/io/printable.hpp"
#include "egg_variants.hpp"

namespace egg::detail {

namespace tables {
#define EGG_DECLARE(variant) extern const kernel_table variant;
EGG_FOR_EACH_VARIANT(EGG_DECLARE)
}  // namespace tables

namespace {

std::vector<const kernel_table*> usable_tables() {
  std::vector<const kernel_table*> usable;
#define EGG_ADD_IF_USABLE(variant) \
  if (cpu::has_##variant()) usable.push_back(&tables::variant);
  EGG_FOR_EACH_VARIANT(EGG_ADD_IF_USABLE)
  usable.push_back(&reference_table);
  return usable;
}

backend open(const kernel_table& kernels) {
  return &kernels == &reference_table ? reference_backend() : verified_backend(kernels);
}

}  // namespace

std::vector<std::string> usable_backends() {
  std::vector<std::string> names;
  for (const kernel_table* kernels : usable_tables()) names.emplace_back(kernels->name);
  return names;
}

backend first_sound_backend(std::span<const kernel_table* const> tables, std::ostream& warnings) {
  for (const kernel_table* kernels : tables) {
    try {
      return open(*kernels);
    } catch (const error& refusal) {
      warnings << "egg: warning: " << refusal.what() << '\n';
    }
  }
  return reference_backend();
}

backend find_backend(const std::string& name) {
  const std::vector<const kernel_table*> usable = usable_tables();
  if (name == "auto") return first_sound_backend(usable, std::cerr);
  std::string choices = "auto";
  for (const kernel_table* kernels : usable) {
    if (name == kernels->name) return open(*kernels);
    choices += std::string(", ") + kernels->name;
  }
  throw option_error("back end '" + printable(name, false) + "' cannot run here: choose from " +
                     choices);
}

}  // namespace egg::detail

#include "registry.hpp"

#include <cstdlib>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "egg/arch/cpu.hpp"
#include "egg/io/printable.hpp"
#include "egg/ops/float_table.hpp"
#include "egg/portable.hpp"
#include "egg/runtime/known_answer_floats.hpp"
#include "egg/runtime/known_answer_rows.hpp"
#include "egg_variants.hpp"

namespace egg {
namespace detail {

namespace variants {
#define EGG_DECLARE(name) extern const variant name;
EGG_FOR_EACH_VARIANT(EGG_DECLARE)
}  // namespace variants

namespace {

constexpr variant reference_variant = {reference_table, row_table<arch::scalar>,
                                       float_table<arch::scalar>};

void verify(const variant& tested) {
  if (&tested == &reference_variant) return;
#ifdef __x86_64__
  require(&tested != &variants::amx || cpu::request_tiles(),
          "Linux refused this process the AMX registers: use another back end");
#endif
  verified_backend(tested.blocks);
  refuse_if_wrong(tested.blocks.name, [&] {
    run_known_answer_check(tested.rows);
    run_known_answer_check(tested.floats);
  });
}

const variant& process_variant() {
  static const variant* const chosen = [] {
    const char* name = std::getenv("EGG_BACKEND");
    return &find_variant(name == nullptr || *name == '\0' ? "auto" : name);
  }();
  return *chosen;
}

}  // namespace

std::vector<const variant*> usable_variants() {
  std::vector<const variant*> usable;
#define EGG_ADD_IF_USABLE(name) \
  if (cpu::has_##name()) usable.push_back(&variants::name);
  EGG_FOR_EACH_VARIANT(EGG_ADD_IF_USABLE)
  usable.push_back(&reference_variant);
  return usable;
}

const variant& first_passing_variant(std::span<const variant* const> variants,
                                     std::ostream& warnings) {
  for (const variant* each : variants) {
    try {
      verify(*each);
      return *each;
    } catch (const error& refusal) {
      warnings << "egg: warning: " << refusal.what() << '\n';
    }
  }
  return reference_variant;
}

const variant& find_variant(const std::string& name) {
  const std::vector<const variant*> usable = usable_variants();
  if (name == "auto") return first_passing_variant(usable, std::cerr);
  std::string choices = "auto";
  for (const variant* each : usable) {
    if (name == each->blocks.name) {
      verify(*each);
      return *each;
    }
    choices += std::string(", ") + each->blocks.name;
  }
  throw option_error("back end '" + printable(name, false) +
                     "' cannot run here on the CPU: choose from " + choices);
}

}  // namespace detail

std::vector<std::string> usable_backends() {
  std::vector<std::string> names;
  for (const detail::variant* each : detail::usable_variants())
    names.emplace_back(each->blocks.name);
  return names;
}

backend find_backend(const std::string& name) {
  return detail::backend_access::unchecked(detail::find_variant(name).blocks);
}

backend portable_backend() {
  return detail::backend_access::unchecked(detail::process_variant().blocks);
}

const detail::row_kernels& arch::portable::kernels() { return detail::process_variant().rows; }

}  // namespace egg

#include "registry.hpp"

#include <cstdlib>
#include <iostream>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "egg/arch/cpu.hpp"
#include "egg/io/printable.hpp"
#include "egg/portable.hpp"
#include "egg_variants.hpp"

namespace egg {
namespace detail {

namespace variants {
#define EGG_DECLARE(name) extern const kernel_table name;
EGG_FOR_EACH_VARIANT(EGG_DECLARE)
}  // namespace variants

namespace {

constexpr kernel_table reference_variant = make_kernel_table<arch::scalar, true>();

template <class Visit>
constexpr void for_each_row_operation(const Visit& visit) {
  all_ops::for_each([&]<class Op>(std::type_identity<Op> op) {
    if constexpr (has_row_kernel<Op>) visit(op);
  });
}

constexpr int operations_named(std::string_view name) {
  int count = 0;
  for_each_row_operation([&]<class Op>(std::type_identity<Op> /*op*/) {
    if (name == Op::name) ++count;
  });
  return count;
}

void verify(const kernel_table& tested) {
  if (&tested == &reference_variant) return;
#ifdef __x86_64__
  require(&tested != &variants::amx || cpu::request_tiles(),
          "Linux refused this process the AMX registers: use another back end");
#endif
  refuse_if_wrong(tested.name, [&] {
    self_test(tested);
    self_test_kernels<true>(tested, reference_variant);
  });
}

const kernel_table& process_variant() {
  static const kernel_table* const chosen = [] {
    const char* name = std::getenv("EGG_BACKEND");
    return &find_kernels(name == nullptr || *name == '\0' ? "auto" : name);
  }();
  return *chosen;
}

}  // namespace

std::vector<const kernel_table*> usable_variants() {
  std::vector<const kernel_table*> usable;
#define EGG_ADD_IF_USABLE(name) \
  if (cpu::has_##name()) usable.push_back(&variants::name);
  EGG_FOR_EACH_VARIANT(EGG_ADD_IF_USABLE)
  usable.push_back(&reference_variant);
  return usable;
}

const kernel_table& first_passing_variant(std::span<const kernel_table* const> variants,
                                          std::ostream& warnings) {
  for (const kernel_table* each : variants) {
    try {
      verify(*each);
      return *each;
    } catch (const error& refusal) {
      warnings << "egg: warning: " << refusal.what() << '\n';
    }
  }
  return reference_variant;
}

const kernel_table& find_kernels(const std::string& name) {
  const std::vector<const kernel_table*> usable = usable_variants();
  if (name == "auto") return first_passing_variant(usable, std::cerr);
  std::string choices = "auto";
  for (const kernel_table* each : usable) {
    if (name == each->name) {
      verify(*each);
      return *each;
    }
    choices += std::string(", ") + each->name;
  }
  throw option_error("back end '" + printable(name, false) +
                     "' cannot run here on the CPU: choose from " + choices);
}

}  // namespace detail

std::vector<std::string> usable_backends() {
  std::vector<std::string> names;
  for (const detail::kernel_table* each : detail::usable_variants()) names.emplace_back(each->name);
  return names;
}

backend find_backend(const std::string& name) {
  return detail::backend_access::unchecked(detail::find_kernels(name));
}

backend portable_backend() { return detail::backend_access::unchecked(detail::process_variant()); }

auto arch::portable::find_kernel(const char* operation) -> void (*)() {
  const detail::kernel_table& kernels = detail::process_variant();
  void (*found)() = nullptr;
  detail::for_each_row_operation([&]<class Op>(std::type_identity<Op> /*op*/) {
    static_assert(detail::operations_named(Op::name) == 1, "two operations share a name");
    if (std::string_view(Op::name) == operation)
      found = reinterpret_cast<void (*)()>(kernels.on_rows<Op>());
  });
  if (found != nullptr) return found;
  throw error("egg::portable has no kernel '" + std::string(operation) +
              "': add the operation to egg/ops/list.hpp, and rebuild the library");
}

}  // namespace egg

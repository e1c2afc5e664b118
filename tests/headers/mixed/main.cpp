// Without arguments, runs only the kernels and optimiser that were built for any processor. With
// one, also passes objects from each file to the other.

#include <cstdio>
#include <exception>
#include <string>

#include "user.hpp"

int main(int count, char** /*arguments*/) try {
  using namespace mixed;
  const auto result = [](decltype(plain::make)& make, decltype(plain::use)& use) {
    objects made = make();  // NOLINT(misc-const-correctness): `use` changes the optimiser
    return use(made.search, made.angles, made.packed);
  };
  const std::string expected = result(plain::make, plain::use);
  if (count == 1) return 0;
  const bool agree =
      result(plain::make, wide::use) == expected && result(wide::make, plain::use) == expected;
  return agree && plain::train() == wide::train() ? 0 : 1;
} catch (const std::exception& failure) {
  std::puts(failure.what());
  return 1;
}

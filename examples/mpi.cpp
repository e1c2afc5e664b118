// Fits a polynomial with the ask/tell optimiser, on any number of ranks: mpirun -n 4 ./this.
// The result is the same however many there are. It needs egg::mpi, and egg::portable lets one
// binary suit every host's processor.

#include <cstddef>
#include <cstdlib>
#include <egg/mpi.hpp>
#include <egg/portable.hpp>
#include <iostream>
#include <vector>

namespace {

/// Of c₀ + c₁x + c₂x² + c₃x³ against 40 − 25x + 60x³, for x from −1 to 1, in 512ths.
template <class Coefficient>
int total_error(const std::vector<Coefficient>& c) {
  int total = 0;
  for (int eighths = -8; eighths <= 8; ++eighths) {
    total += std::abs((c[0] - 40) * 512 + (c[1] + 25) * 64 * eighths +
                      c[2] * 8 * eighths * eighths + (c[3] - 60) * eighths * eighths * eighths);
  }
  return total;
}

int fit(const egg::team& ranks) {
  egg::optimizer search({.population = 250, .lr = 0.5, .decay_steps = 10},
                        egg::find_backend("auto").with_threads(1));
  const egg::parameter_id curve = search.add({.kind = egg::parameter_kind::vector, .cols = 4});
  const int before = total_error(search.averaged_weights(curve));

  egg::team_driver driver(search, ranks);
  while (search.steps() < 200) {
    driver.step([&](const egg::population& members, std::size_t first, std::size_t count) {
      std::vector<int> fitness(count);
      for (std::size_t m = 0; m < count; ++m) {
        fitness[m] = -total_error(members.weights(curve, first + m));
      }
      search.tell_slice(first, fitness);
    });
  }

  const int after = total_error(search.averaged_weights(curve));
  if (ranks.leads()) {
    std::cout << "error " << before << " -> " << after << ", weights " << search.weights_hash()
              << '\n';
  }
  return after < before / 10 ? 0 : 1;
}

}  // namespace

int main() try { return egg::run_on_ranks(fit); } catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}

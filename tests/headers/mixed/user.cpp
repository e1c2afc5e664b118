// Calls every kernel, the optimiser and the trainer, in the namespace that MIXED_USER names.

#include "user.hpp"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace mixed::MIXED_USER {
namespace {

constexpr std::size_t side = 16;
using bytes = egg::matrix_view<std::int8_t>;

std::string use_kernels(bytes x, const egg::perturbation& noise, const egg::rope_table& angles,
                        const weights& given) {
  std::int8_t room[4 * side * side] = {};
  const bytes out(room, side, side);
  std::int32_t sums[side * side] = {};
  const std::uint32_t tokens[side] = {};
  const egg::packed_weights<> packed(x);
  egg::gemm(x, packed, egg::matrix_view<std::int32_t>(sums, side, side));
  egg::gemm(x, egg::perturbed(given, noise), egg::requantize{.out = out, .shift = 4});
  std::string result(room, room + side * side);
  const egg::gru_cell<egg::packed_weights<>> cell{packed, packed, packed, packed, x, x};
  egg::gru_step(x, cell, out, {room + side * side, side, 3 * side});
  egg::embed(x, tokens, noise, out);
  egg::perturb_vector(x.block(0, 0, 1, side), noise, out);
  egg::layernorm(out, x, out);
  egg::activate(out, egg::activation::gelu);
  egg::rope(out, angles);
  egg::attention(out, x, x, out);
  result.append(room, room + side * side);
  const std::int16_t logits[side * side] = {1, 2, 3};
  egg::rescale(egg::matrix_view<const std::int16_t>(logits, side, side), out);
  egg::cross_entropy(egg::matrix_view<const std::int16_t>(logits, side, side), tokens,
                     {sums, side});
  float reals[2 * side] = {1, 2, 3};
  const egg::matrix_view<const float> real(reals, 1, side);
  egg::gemm(egg::scaled_rows(real), egg::scaled_weights(real), {reals + side, 1, 1});
  return result + std::to_string(sums[0]);
}

std::string use_real_weights() {
  const std::vector<float> values(4 * side, 0.5F);
  egg::real_optimizer search({{"w", values, side}}, {.sigma = 0.1, .population = side});
  std::vector<float> y(side * side);
  const auto members = egg::real_population<>::restore(search.ask().shard(0, 1).save());
  members.linear({0}, {values.data(), side, 4}, {y.data(), side, side});
  y[0] = members.weights({0}, 1)[0];
  search.tell_slice(members, std::span(y).first(side));
  search.finish_step();
  return egg::real_optimizer<>::restore(search.save()).weights_hash();
}

}  // namespace

objects make() {
  egg::optimizer search({.population = side});
  const egg::parameter_id id = search.add({.rows = side, .cols = side});
  weights packed(search.weights(id));
  return {egg::optimizer::restore(search.save()), egg::rope_table(side, side), std::move(packed)};
}

std::string use(egg::optimizer& search, const egg::rope_table& angles, const weights& packed) {
  const egg::population members = search.ask();
  std::vector<std::int8_t> x = search.averaged_weights({0});
  const egg::noise_slice noise = members.noise({0}, 0, side);
  const std::string result = use_kernels({x.data(), side, side}, noise.view(), angles, packed);
  std::vector<double> fitness(side);
  for (std::size_t i = 0; i < side; ++i) fitness[i] = members.weights<double>({0}, i)[0];
  search.tell(fitness);
  return result + search.weights_hash() + use_real_weights();
}

std::string train() {
  egg::train_options options;
  options.optimizer.population = side;
  const egg::corpus text = egg::corpus::from_bytes(std::string(4096, 'a'));
  egg::trainer run(options, text);
  run.step();
  return run.weights_hash() + run.model().sample({.length = 4});
}

}  // namespace mixed::MIXED_USER

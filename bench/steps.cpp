// Whole training steps, update included, on the kernels that the egg program uses. Only the dense
// forward multiplies count toward the rate.

#include <cstddef>
#include <cstdint>
#include <string>

#include "bench/support.hpp"
#include "egg/train/trainer.hpp"
#include "portable/registry.hpp"

namespace egg::bench {
namespace {

corpus letters() {
  std::string text(1 << 20, ' ');
  for (std::size_t i = 0; i < text.size(); ++i)
    text[i] = static_cast<char>(' ' + detail::mix(0, i) % 64);
  return corpus::from_bytes(text);
}

/// One step of a few members, since the reference would take minutes over them all.
bool matches_reference(train_options options, const corpus& text, const backend& where) {
  options.optimizer.population = 4;
  options.tokens = 2;
  trainer actual(options, text, where);
  trainer expected(options, text, reference_backend().with_threads(1));
  actual.step();
  expected.step();
  return actual.weights_hash() == expected.weights_hash();
}

void step(benchmark::State& state, const train_options& options) {
  const auto threads = static_cast<int>(state.range(0));
  const backend where = detail::find_backend("auto").with_threads(threads);
  const corpus text = letters();
  if (!matches_reference(options, text, where)) {
    state.SkipWithError("the weights differ from the reference's");
    return;
  }
  const std::size_t width = options.model.width;
  const std::size_t member_tokens = options.optimizer.population * options.tokens;
  const std::size_t macs = member_tokens * (12 * options.model.layers * width + 256) * width;
  trainer run(options, text, where);
  time_multiplies(state, static_cast<double>(macs), threads, [&] { run.step(); });
  state.counters["member_tokens"] = {static_cast<double>(member_tokens),
                                     benchmark::Counter::kIsIterationInvariantRate};
}

train_options one_layer(const char* name, std::size_t width) {
  train_options options = preset(name);
  options.model.width = width;
  options.model.layers = 1;
  options.tokens = 8;
  return options;
}

void thread_counts(benchmark::internal::Benchmark* cases) {
  cases->ArgName("threads")->Arg(1)->Arg(2)->UseRealTime()->Unit(benchmark::kMillisecond);
}
BENCHMARK_CAPTURE(step, small, preset("small"))->Apply(thread_counts);
BENCHMARK_CAPTURE(step, small_16x1, one_layer("small", 16))->Apply(thread_counts);
BENCHMARK_CAPTURE(step, small_64x1, one_layer("small", 64))->Apply(thread_counts);
BENCHMARK_CAPTURE(step, paper_16x1, one_layer("paper", 16))->Apply(thread_counts);
BENCHMARK_CAPTURE(step, paper_64x1, one_layer("paper", 64))->Apply(thread_counts);
BENCHMARK_CAPTURE(step, paper, preset("paper"))->Apply(thread_counts);

}  // namespace
}  // namespace egg::bench

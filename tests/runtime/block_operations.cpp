// Every block operation of every vector back end and GPU, with the reference beside it. A checked
// device throws at the first difference.

#include <doctest/doctest.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "egg/runtime/backend.hpp"
#include "egg/runtime/host_fallback.hpp"
#include "portable/registry.hpp"
#include "support/backends.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"

namespace egg::test {
namespace {

using namespace detail;

class checked_case {
 public:
  checked_case(const backend& where, std::uint64_t seed)
      : random(seed),
        tested(backend_access::open(where), [this](const std::string& /*name*/) { ++compared; }) {}

  parameter_id add(std::size_t rows, std::size_t cols, bool is_vector = false,
                   gradient_source source = gradient_source::noise) {
    const parameter_id id = tested.add({"tensor", rows, cols, is_vector,
                                        random.one_of({update_rule::threshold, update_rule::sgd,
                                                       update_rule::momentum, update_rule::adamw}),
                                        random.coin(), source});
    tested.assign_weights(id, random.bytes(rows * cols, some_pattern(), -127));
    noise.push_back({random.bits(),
                     random.one_of({noise_kind::sign, noise_kind::uniform, noise_kind::gaussian}),
                     random.one_of<std::size_t>({1, 1, 1, 3}), is_vector ? cols : rows, cols,
                     random.one_of({1, 3, 3, 1024}), random.one_of({0, 0, 4, 8, 12, 14, 15})});
    if (source != gradient_source::noise) noise.back().kind = noise_kind::sign;
    return id;
  }

  /// Unperturbed, a CPU runs half the cases on rows.
  void begin() {
    const bool is_perturbed = random.below(4) != 0;
    members = tested.make_block(
        {.members = 1, .positions = 9, .is_perturbed = is_perturbed || random.coin()});
    members->begin(is_perturbed ? noise : std::vector<noise_spec>{}, random.below(1 << 22));
  }

  [[nodiscard]] parameter_part whole(parameter_id id) const {
    const tensor_info& info = tested.info(id);
    return {id.index, info.is_vector ? info.cols : info.rows};
  }

  /// As a program does: fused where the block can, and on the host where it must.
  void run(const std::vector<operation>& ops, position_range at = {}) const {
    for (std::size_t next = members->run_fused(ops, at); next < ops.size(); ++next) {
      if (members->supports(ops[next])) {
        members->run(ops[next], at);
      } else {
        run_on_host(tested, *members, ops[next], at);
      }
    }
  }

  activations filled(std::size_t features, std::size_t positions = 1) {
    const activations handle = members->make_activations(features, positions);
    for (std::size_t t = 0; t < positions; ++t) {
      const auto rows = random.bytes(members->members() * features, some_pattern(), -127);
      members->write(handle, t, {rows.data(), members->members(), features});
    }
    return handle;
  }

  /// Half the time the members of a pair share their token, as they do in training.
  token_rows tokens(std::size_t end, std::size_t positions = 1) {
    std::vector<std::uint32_t> drawn = random.indices(positions * members->members(), end);
    const bool shared = random.coin();
    for (std::size_t m = 0; shared && m + 1 < drawn.size(); m += 2) drawn[m + 1] = drawn[m];
    const token_rows handle = members->make_tokens(positions);
    members->write(handle, {0, positions}, drawn);
    return handle;
  }

  /// Small values often, since only they take the 16-bit path.
  pattern some_pattern() { return random.coin() ? pattern::small : random.any_pattern(); }

  std::size_t width() { return 16 * random.one_of<std::size_t>({1, 1, 2, 3, 4, 9, 17}); }

  random_source random;
  std::size_t compared = 0;
  checked_device tested;
  std::vector<noise_spec> noise;
  std::unique_ptr<block> members;
};

/// The GPU's atoms take the seeds in turn.
template <class Check>
void for_each_backend(std::uint64_t seeds, Check check) {
  const auto run = [&](const backend& where, const std::string& name, std::uint64_t seed) {
    INFO(name, ", seed ", seed);
    checked_case in(where.with_threads(1 + static_cast<int>(seed % 3)), seed);
    REQUIRE_NOTHROW(check(in));
    REQUIRE(in.compared > 0);
  };
  for (const backend& where : all_backends()) {
    for (std::uint64_t seed = 0; seed < seeds && where.name() != "reference"; ++seed) {
      run(where, where.name(), seed);
    }
  }
  const std::vector<gpu_case> gpus = all_gpus();
  for (std::uint64_t seed = 0; seed < seeds && !gpus.empty(); ++seed) {
    run(gpus[seed % gpus.size()].open(), gpus[seed % gpus.size()].name, seed);
  }
}

void check_product(checked_case& in, std::size_t outputs, std::size_t depth) {
  const parameter_id weights = in.add(outputs, depth);
  const parameter_id bias = in.add(1, outputs, true);
  in.begin();
  const activations x = in.filled(depth);
  const activations y = in.filled(outputs);
  linear_op op{y,
               x,
               {in.whole(weights)},
               scale_for_divisor(in.random.one_of<std::uint64_t>({1, 64, 80, 256, 5000})),
               in.random.one_of({activation::clip, activation::relu, activation::gelu})};
  if (in.random.coin()) op.out = in.members->make_activations(outputs, 1, buffer_kind::words);
  if (in.random.coin()) op.addend = y;
  if (in.random.coin()) op.bias = {in.whole(bias)};
  const std::size_t classes = outputs - in.random.below(feature_unit);
  in.run({op, cross_entropy_op{op.out, in.tokens(classes), {0, classes, classes}}});
}

TEST_CASE("block matmuls and losses match the reference" * doctest::skip(!has_vector_backend())) {
  for_each_backend(150, [](checked_case& in) {
    const std::size_t outputs = in.width();
    check_product(in, outputs, in.width());
  });
  for_each_backend(8, [](checked_case& in) { check_product(in, 16, 8208); });
}

TEST_CASE("the other block operations match the reference" * doctest::skip(!has_vector_backend())) {
  for_each_backend(100, [](checked_case& in) {
    const std::size_t width = in.width();
    const std::size_t vocabulary = 1 + in.random.below(70);
    const parameter_id table = in.add(vocabulary, width);
    const parameter_id gain = in.add(1, width, true);
    const parameter_id matrix = in.add(width, 16);
    in.begin();
    const activations state = in.filled(width);
    const activations forget = in.filled(width);
    const activations x = in.filled(width);
    const activations y = in.filled(width);
    const activations narrow = in.filled(16);
    const matrix_part weights{in.whole(matrix)};
    const vector_part vector{in.whole(gain)};
    in.run({linear_op{y, narrow, weights, {9}, activation::clip, y},
            gru_blend_op{state, {forget, y, state}}, add_op{x, {x, state}}});
    in.run({linear_op{forget, narrow, weights, {9}, activation::clip, forget},
            gru_gate_op{y, {forget, state}}});
    in.run({layernorm_op{y, in.filled(width), vector}, layernorm_op{y, y, vector, vector}});
    in.run({add_op{x, {x, y}}, add_op{y, {x, y}}, add_op{forget, {x, y}}, copy_op{x, {state}}});
    if (in.members->supports(multiply_op{})) in.run({multiply_op{x, {forget, y}}});
    in.run({reset_op{state, in.tokens(4)}, embed_op{x, {in.whole(table)}, in.tokens(vocabulary)}});
  });
}

TEST_CASE("a block's attention matches the reference" * doctest::skip(!has_vector_backend())) {
  for_each_backend(30, [](checked_case& in) {
    const auto size = in.random.one_of<std::size_t>({8, 16, 24, 64});
    const std::size_t width = 2 * size;
    const parameter_id weights = in.add(3 * width, 16);
    in.begin();
    const std::size_t window = 1 + in.random.below(14);
    const rope_table angles(size, window);
    const kv_cache cache = in.members->make_cache(window, width);
    // The second window finds the first one's keys and values in the cache.
    for (std::size_t t = 0, count = 0; t < window + 3; t += count) {
      count = 1 + in.random.below(std::min<std::size_t>(window - t % window, 9));
      const position_range at{t % window, count};
      const activations qkv = in.filled(3 * width, at.end());
      if (in.random.below(4) == 0) {
        const activations sums =
            in.members->make_activations(3 * width, at.end(), buffer_kind::words);
        in.run({linear_op{sums, in.filled(16, at.end()), {in.whole(weights)}},
                rescale_op{qkv, sums, width, in.random.between(1, 127)}},
               at);
      }
      if (in.random.coin()) in.run({rope_op{qkv, {angles.at(0).data(), size, 2 * width}}}, at);
      in.run({attend_op{in.members->make_activations(width, at.end()), qkv, cache, 2}}, at);
    }
  });
}

TEST_CASE("a slice of a product is those rows of the whole, noise and bias included") {
  for (const backend& where : all_backends()) {
    for (std::uint64_t seed = 0; seed < 12; ++seed) {
      INFO(where.name(), ", seed ", seed);
      checked_case in(where, seed);
      const std::size_t depth = in.width();
      const parameter_id weights = in.add(112, depth);
      const parameter_id bias = in.add(1, 112, true);
      in.begin();
      const activations x = in.filled(depth);
      const auto last_rows = [&](std::size_t first) {
        const std::size_t size = 112 - first;
        const activations out = in.members->make_activations(size, 1, buffer_kind::words);
        in.run({linear_op{out,
                          x,
                          {{weights.index, size, first}},
                          {8},
                          activation::clip,
                          {},
                          {{bias.index, size, first}}}});
        const auto members = min<std::size_t>(in.members->members(), 2);
        std::vector<std::int16_t> rows(members * size);
        in.members->read(out, 0, matrix_view<std::int16_t>(rows.data(), members, size));
        return std::vector(rows.end() - 48, rows.end());
      };
      const auto slice = last_rows(64);
      CHECK(slice == last_rows(0));
      CHECK(slice == last_rows(32));
    }
  }
}

void check_update(checked_case& in, const std::vector<std::int8_t>& fitness) {
  std::vector<parameter_update> updates;
  for (std::size_t i = 0; i < in.noise.size(); ++i) {
    // These add the gradient itself to the master weights, so that all their bits are compared.
    constexpr std::int64_t one = 1 << 24;
    updates.push_back({in.noise[i],
                       {in.tested.info({i}).rule, 0, in.random.between(0, 3000), one, one,
                        in.random.between(0, 9999), one, one / 3, one / 5}});
  }
  in.tested.update(updates, {fitness}, {});
}

void check_update(checked_case& in, std::size_t pairs) {
  check_update(in, in.random.bytes(pairs, in.random.any_pattern(), -127));
}

TEST_CASE("gradients, updates and members' noise match the reference" *
          doctest::skip(!has_vector_backend())) {
  for_each_backend(60, [](checked_case& in) {
    const auto size = [&] { return in.random.one_of<std::size_t>({1, 3, 16, 17, 33, 70, 257}); };
    const std::size_t rows = size();
    in.add(rows, size());
    in.add(1, size(), true);
    check_update(in, in.random.one_of<std::size_t>({1, 2, 15, 16, 17, 129, 300}));

    const noise_spec& spec = in.noise[0];
    std::vector<std::int8_t> values(3 * spec.rank * (spec.a_size + spec.b_size));
    in.tested.member_noise(spec, factor::a, in.random.below(9),
                           {values.data(), 3, spec.rank * spec.a_size});
    in.tested.member_noise(spec, factor::b, in.random.below(9),
                           {values.data(), 3, spec.rank * spec.b_size});
  });
  for_each_backend(6, [](checked_case& in) {
    in.add(3, 5);
    in.add(1, 5, true);
    check_update(in, 9001);
  });
}

TEST_CASE("the 16-bit sums of ±1 noise hold the largest fitness at any rank" *
          doctest::skip(!has_vector_backend())) {
  for_each_backend(6, [](checked_case& in) {
    in.add(5, 35);
    in.add(1, 35, true);
    for (noise_spec& spec : in.noise) {
      spec.kind = noise_kind::sign;
      spec.rank = in.random.one_of<std::size_t>({3, max_rank});
    }
    check_update(in, std::vector<std::int8_t>(300, in.random.coin() ? 127 : -127));
  });
}

TEST_CASE("gradients from what a block saw match the reference" *
          doctest::skip(!has_vector_backend())) {
  for_each_backend(60, [](checked_case& in) {
    const auto size = [&] { return in.random.one_of<std::size_t>({1, 3, 16, 17, 33, 70, 290}); };
    const std::size_t rows = size();
    const std::size_t cols = size();
    const parameter_id matrix = in.add(rows, cols, false, gradient_source::inputs);
    const parameter_id table = in.add(rows, cols, false, gradient_source::rows);
    in.members = in.tested.make_block({});
    // The second step centres its inputs by the first one's mean.
    for (int step = 0; step < 2; ++step) {
      for (std::size_t first = 0, end = in.random.one_of<std::size_t>({1, 40, 150}); first < end;) {
        in.members->begin(in.noise, first);
        for (std::size_t left = in.random.below(4); left > 0; --left) {
          in.members->observe(matrix_part{in.whole(matrix)},
                              in.filled(round_up(cols, feature_unit)), {});
          in.members->observe(table_part{in.whole(table)}, in.tokens(rows), {});
        }
        const std::size_t pairs = 1 + in.random.below(in.members->members() / 2);
        in.members->accumulate(in.random.bytes(pairs, in.random.any_pattern(), -127));
        first += pairs;
      }
      check_update(in, 1);
    }
  });
}

TEST_CASE("a block refuses rows that a matrix lacks, and positions that a cache lacks") {
  for (const backend& where : all_backends()) {
    const std::unique_ptr<device> owner = backend_access::open(where);
    const parameter_id matrix = owner->add({"matrix", 64, 16});
    const std::unique_ptr<block> members = owner->make_block({});
    members->begin({}, 0);
    const activations in = members->make_activations(16);
    const auto refusal = [&](std::size_t first, std::size_t count) {
      return error_from([&] {
        members->run(
            linear_op{members->make_activations(count), in, {{matrix.index, count, first}}}, {});
      });
    };
    CHECK(mentions(refusal(32, 64), "no such rows"));
    CHECK(mentions(refusal(64, 16), "no such rows"));
    CHECK(mentions(refusal(16, 16), "no such rows"));
    const attend_op attend{in, members->make_activations(48), members->make_cache(4, 16), 2};
    CHECK(mentions(error_from([&] { members->run(attend, {4, 1}); }), "past the cache"));
  }
}

/// A copy of the table in which that kernel does nothing.
template <class Entry>
kernel_table without(const kernel_table& sound) {
  kernel_table wrong = sound;
  [&]<class Result, class... Arguments>(Result (*&kernel)(Arguments...)) {
    kernel = [](Arguments... /*ignored*/) { return Result(); };
  }(static_cast<Entry&>(wrong).kernel);
  return wrong;
}

std::string refusal_of(const kernel_table& tested) {
  const kernel_table* const only[] = {&tested};
  std::ostringstream warnings;
  first_passing_variant(only, warnings);
  return warnings.str();
}

TEST_CASE(
    "the known-answer check refuses a matmul that is one unit off, and takes the next table") {
  kernel_table sound = find_kernels("reference");
  sound.name = "sound";
  CHECK(refusal_of(sound).empty());

  kernel_table wrong = sound;
  wrong.row_entry<linear_op>::kernel =
      [](const any_rows& y, const const_rows& x, const row_weights& w, scale by, activation then,
         const const_rows& addends, const const_rows& biases, void* scratch) {
        linear_op::run<arch::scalar>(y, x, w, by, then, addends, biases, scratch);
        static_cast<std::int8_t*>(y.data)[y.is_wide ? 10 : 5] ^= 1;
      };
  const std::string message = error_from([&] { verified_backend(wrong); });
  CHECK(mentions(message, "known-answer check"));
  CHECK(mentions(message, "linear up differs from the reference at row 0, column 5"));

  std::ostringstream warnings;
  const kernel_table* const by_preference[] = {&wrong, &sound};
  CHECK(&first_passing_variant(by_preference, warnings) == &sound);
  CHECK(mentions(warnings.str(), message));
}

TEST_CASE("the known-answer check notices any kernel of the list that does nothing") {
  const kernel_table sound = find_kernels("auto");
  all_ops::for_each([&]<class Op>(std::type_identity<Op> /*op*/) {
    const std::string name = Op::name;
    CAPTURE(name);
    // Two are left out, without which other kernels would have no memory to work in.
    if constexpr (has_row_kernel<Op> && !std::same_as<Op, packed_size_op>) {
      const bool is_only_for_the_reference = std::same_as<Op, project_op> && sound.lanes != 0;
      if (!is_only_for_the_reference)
        CHECK(mentions(refusal_of(without<row_entry<Op>>(sound)), "differs"));
    }
    if constexpr (has_lane_kernel<Op> && !std::same_as<Op, summarize_op>) {
      if (sound.lanes != 0) CHECK(mentions(refusal_of(without<lane_entry<Op>>(sound)), "differs"));
    }
  });
  CHECK(mentions(refusal_of(without<row_entry<activate_op>>(sound)), "activate differs"));
  CHECK(mentions(refusal_of(without<row_entry<float_attention_op>>(sound)),
                 "float attention differs"));
}

TEST_CASE("an unknown back end is refused with the names that work") {
  CHECK(mentions(error_from([] { find_backend("abacus"); }), "reference"));
}

TEST_CASE("parallel_for visits each index once, and passes an exception on") {
  for (const int threads : {1, 2, 7, 19}) {
    for (const std::size_t size : {0U, 1U, 5U, 1000U}) {
      std::vector<std::atomic<int>> visits(size);
      parallel_for(threads, size,
                   [&](std::size_t index, std::size_t /*worker*/) { ++visits[index]; });
      for (const std::atomic<int>& count : visits) REQUIRE(count == 1);
    }
    const auto fail = [](std::size_t index, std::size_t /*worker*/) {
      require(index != 50, "fifty");
    };
    CHECK_THROWS_WITH(parallel_for(threads, 100, fail), "fifty");
  }
}

}  // namespace
}  // namespace egg::test

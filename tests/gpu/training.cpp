// Whole runs on a GPU against the CPU, and how a GPU is chosen or refused.

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "egg/train/parity.hpp"
#include "gpu/host/faster_backend.hpp"
#include "support/backends.hpp"
#include "support/brief_run.hpp"
#include "support/gpu_runs.hpp"
#include "support/gpus.hpp"
#include "support/random_data.hpp"
#include "support/small_model.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::gpu_training {
namespace {

using detail::gpu::bit_of;
using detail::gpu::make_backend;

TEST_SUITE_BEGIN("gpu");

TEST_CASE("both models train to the CPU's weights on every atom, in several blocks") {
  for (const gpu_case& gpu : all_gpus()) {
    INFO(gpu.name);
    for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
      check_run(brief_run(kind, 134), documents(), gpu.open({.members = 128, .rows = 256}));
    }
  }
}

TEST_CASE("every estimator, rule, shaping and option trains to the CPU's weights") {
  const std::vector<gpu_case> gpus = all_gpus();
  std::size_t turn = 0;
  for (train_options options : detail::parity_cases()) {
    const gpu_case& gpu = gpus[turn++ % gpus.size()];
    INFO("case ", turn, " on ", gpu.name);
    options.tokens = std::min<std::size_t>(options.tokens, 5);
    check_run(options, documents(), gpu.open({.rows = turn % 2 == 0 ? 384U : 4096U}));
  }
}

TEST_CASE("n-gram tables train to the CPU's weights, in pairs and by draws") {
  for (const estimator_kind estimator : {estimator_kind::projected, estimator_kind::nodes}) {
    train_options options = brief_run(model_kind::gru, 6);
    options.model.ngrams = 3;
    options.optimizer.estimator = estimator;
    check_run(options, documents(), all_gpus().front().open());
  }
}

TEST_CASE("the default preset trains to the CPU's weights, in one block and in several") {
  train_options options = preset("small");
  options.optimizer.population = 134;
  options.tokens = 3;
  check_run(options, documents(), all_gpus().front().open());
  check_run(options, documents(), all_gpus().back().open({.members = 128}));
  // The longest n-gram goes round this text.
  check_run(options, corpus::from_bytes("eggs!"), all_gpus().back().open());
}

TEST_CASE("draws train a tied head, int16 sites and a large vocabulary to the CPU's weights") {
  std::vector<std::uint32_t> tokens(300);
  for (std::uint32_t i = 0; i < tokens.size(); ++i) tokens[i] = i * 769 % 1085;
  train_options options = preset("layers", model_kind::transformer);
  options.model.width = 48;
  options.model.tied_head = options.model.biases = options.model.head_norm = true;
  options.model.rescale_qkv = options.model.rescale_residual = true;
  options.optimizer.population = 6;
  options.tokens = 8;  // two tiles
  options.draws = 1;
  const auto vocab = vocabulary::from_texts(std::vector<std::string>(1085, "egg"));
  check_run(options, corpus::from_tokens(tokens, vocab), all_gpus().front().open());
}

TEST_CASE("queued steps are those of one at a time") {
  for (const estimator_kind estimator : {estimator_kind::projected, estimator_kind::nodes}) {
    train_options options = preset("small");
    options.optimizer.estimator = estimator;
    options.optimizer.population = 6;
    options.model.ngrams = 2;
    options.tokens = 1;
    trainer tested(options, documents(), all_gpus().back().open());
    trainer expected(options, documents(), best_backend());
    const std::size_t count = estimator == estimator_kind::nodes ? 66 : 4;
    const std::vector<step_statistics> all = tested.run_steps(count);
    REQUIRE(all.size() == count);
    for (const step_statistics& each : all)
      CHECK(each.bits_per_byte == expected.step().bits_per_byte);
    CHECK(tested.weights_hash() == expected.weights_hash());
  }
}

TEST_CASE(
    "a step is one replay of at most 20 launches by default, as are several that are queued") {
  const executor card(hopper());
  train_options options = preset("small");
  options.optimizer.population = 128;
  trainer run(options, documents(), make_backend(card, 0, atom_kind::dot));
  run.run_steps(3);
  run.run_steps(3);
  static_cast<void>(card.take_counters());
  run.run_steps(3);
  const executor::counters steps = card.take_counters();
  CHECK(steps.replays == 1);
  CHECK(steps.captures == 0);
  CHECK(steps.single_launches == 0);
  CHECK(steps.replayed_launches <= 3 * 20);
  CHECK(steps.downloaded_bytes <= 3 * 128);
}

TEST_CASE("a block of several tiles and positions trains to the CPU's weights") {
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    check_run(brief_run(kind, 256), documents(), all_gpus().front().open());
  }
}

TEST_CASE("a vocabulary of several slices trains to the CPU's weights") {
  std::vector<std::uint32_t> tokens(300);
  std::vector<std::string> texts(1085);
  for (std::uint32_t i = 0; i < tokens.size(); ++i) tokens[i] = i * 769 % 1085;
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].assign(1 + i % 5, 'w');
  train_options options = brief_run(model_kind::transformer, 6);
  options.model.tied_head = true;
  options.tokens = 2;
  check_run(options, corpus::from_tokens(tokens, vocabulary::from_texts(texts)),
            all_gpus().front().open());
}

TEST_CASE("rows that a long step reads count once, across launches") {
  train_options options = brief_run(model_kind::gru, 4);
  options.model.width = 16;
  options.optimizer.estimator = estimator_kind::rows;
  options.tokens = 260;
  const corpus text = corpus::from_bytes(word_salad(258).substr(0, 258) + "XYZ");
  trainer tested(options, text, all_gpus().back().open());
  trainer expected(options, text, best_backend());
  check_steps(tested, expected, 1);
}

TEST_CASE("a vector's gradient is exact where several groups of lanes share its pairs") {
  // 48 padded pairs of 64 terms are one and a half of `gradient_part`. A checked device throws at
  // the first difference from the reference.
  const gpu_case gpu = all_gpus().back();
  detail::checked_device checked(detail::gpu::make_device(gpu.toolkit->open(0), gpu.atom));
  checked.add({"gain", 1, 24, true, update_rule::sgd});
  const detail::parameter_update update{{2, noise_kind::gaussian, max_rank, 24, 24, 1, 8},
                                        {update_rule::sgd, 0, 0, 1 << 24, 1 << 24}};
  CHECK_NOTHROW(checked.update({&update, 1}, {detail::scrambled_bytes(3, 40)}, {}));
}

TEST_CASE("a checkpoint moves between GPU and CPU, and continues identically") {
  const temporary_folder folder;
  const backend gpu = all_gpus().front().open();
  const train_options options = brief_run(model_kind::gru, 20);
  trainer expected(options, documents(), best_backend());
  trainer started(options, documents(), gpu);
  check_steps(started, expected, 1);
  started.save(folder / "from-gpu");
  trainer on_cpu = trainer::load(folder / "from-gpu", documents(), best_backend());
  check_steps(on_cpu, expected, 1);
  on_cpu.save(folder / "from-cpu");
  trainer back = trainer::load(folder / "from-cpu", documents(), gpu);
  check_steps(back, expected, 1);
  CHECK(back.model().sample({.length = 4}) == expected.model().sample({.length = 4}));
}

TEST_CASE("a step is one replay of one graph, and only statistics come back") {
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    const executor card(hopper());
    trainer run(brief_run(kind, 130), documents(),
                make_backend(card, 0, atom_kind::dot, {.members = 128}));
    // The first step grows buffers, so the second is captured again.
    run.step();
    run.step();
    static_cast<void>(card.take_counters());
    run.step();
    const executor::counters step = card.take_counters();
    CHECK(step.replays == 1);
    CHECK(step.captures == 0);
    CHECK(step.single_launches == 0);
    CHECK(step.downloaded_bytes <= 128);
    CHECK(step.uploaded_bytes < run.model().parameter_count() / 4);
  }
}

TEST_CASE("a run too large for the card keeps its text and states on the host") {
  executor::card small = hopper();
  small.memory = 9 << 20;
  const executor card(small);
  {
    const corpus text = corpus::from_bytes(std::string(3 << 20, 'e') + word_salad(1 << 20));
    const train_options options = brief_run(model_kind::gru, 520);
    trainer tested(options, text, make_backend(card, 0, atom_kind::dot));
    trainer expected(options, text, best_backend());
    check_steps(tested, expected, 2);
    CHECK(card.take_counters().replays == 0);
  }
  CHECK(card.allocated_bytes() == 0);
}

TEST_CASE("out of memory says how much was needed") {
  executor::card small = hopper();
  small.memory = 5 << 20;
  const executor card(small);
  optimizer search({}, make_backend(card, 0, atom_kind::dot));
  const std::string message = error_from([&] { search.add({.rows = 2048, .cols = 1024}); });
  CHECK(mentions(message, "cuda device 0 (executor) is out of memory: 2.0 MiB more was needed"));
  CHECK(mentions(message, "1.0 MiB is free"));
}

TEST_CASE("an atom that fails its check is passed over, and at last the GPU is") {
  executor::card faulty = hopper();
  faulty.faulty_atoms = bit_of(atom_kind::wgmma);
  std::ostringstream warnings;
  CHECK(detail::gpu::choose_atom(executor(faulty), 0, warnings) == atom_kind::mma);
  CHECK(mentions(warnings.str(), "with wgmma failed its known-answer check"));

  faulty = instinct();
  faulty.atoms = faulty.faulty_atoms = bit_of(atom_kind::mfma);
  const executor broken(faulty);
  const detail::gpu::backend_choice choice{{&broken}, false};
  CHECK(choice.find("auto", {}, warnings).name() == best_backend().name());
  CHECK(mentions(warnings.str(), "with mfma failed"));
  CHECK(mentions(error_from([&] { static_cast<void>(choice.find("hip", {}, warnings)); }),
                 "known-answer"));
}

TEST_CASE("fused kernels that fail their check leave the atom's other kernels in use") {
  executor::card faulty = hopper();
  faulty.faulty_fused_widths = 64;
  std::ostringstream warnings;
  const executor card(faulty);
  CHECK(detail::gpu::choose_atom(card, 0, warnings) == atom_kind::wgmma);
  // A user's own stream takes only the atom, and should not wait for the fused kernels' check.
  CHECK(warnings.str().empty());
  CHECK(detail::gpu::choose_fused_widths(card, 0, atom_kind::wgmma, warnings) == 0);
  CHECK(mentions(warnings.str(), "leaving out the fused kernels"));
}

TEST_CASE("auto takes a GPU where there is one, and a refusal gives its cause") {
  executor::card model = instinct();
  model.devices = 2;
  const executor two(model);
  const executor none({.devices = 0});
  detail::gpu::backend_choice choice{{&none, &two}, false};
  std::ostringstream warnings;
  const auto refusal = [&](const char* name, std::optional<int> device) {
    return error_from([&] { static_cast<void>(choice.find(name, device, warnings)); });
  };
  CHECK(choice.usable().front() == "hip");
  CHECK(choice.find("auto", 1, warnings).name() == "hip");
  CHECK(mentions(refusal("hip", 2), "device is 2: choose a value from 0 to 1"));
  CHECK(mentions(refusal("cuda", {}), "(it has no device): choose from auto, hip, "));
  CHECK(mentions(refusal("reference", 0), "a CPU's"));

  choice.is_disabled = true;
  CHECK(choice.usable() == usable_backends());
  CHECK(choice.find("auto", {}, warnings).name() == best_backend().name());
  CHECK(mentions(refusal("hip", {}), "EGG_DISABLE_GPU"));
  CHECK(mentions(refusal("auto", 0), "none can be used here"));
  CHECK(warnings.str().empty());
}

TEST_CASE("auto takes the faster of a GPU and the CPU, unless a device is named") {
  const executor card({.name = "hip", .atoms = bit_of(atom_kind::dot)});
  const detail::gpu::backend_choice choice{{&card}, false};
  std::ostringstream warnings;
  const auto chosen = [&](const detail::gpu::backend_wish& wish, double on_gpu) {
    const auto seconds_on = [=](const backend& where) {
      return where.name() == "hip" ? on_gpu : 1;
    };
    return faster_backend(choice, wish, seconds_on, warnings).name();
  };
  CHECK(chosen({}, 0.9) == "hip");
  CHECK(chosen({.device = 0}, 1.1) == "hip");
  CHECK(warnings.str().empty());
  CHECK(chosen({.threads = 1}, 1.1) == best_backend().name());
  CHECK(mentions(warnings.str(), " is faster than hip"));
}

TEST_CASE("a large step's time is estimated from small ones") {
  for (const double fixed : {1e-5, 0.02}) {
    double spent = 0;
    const auto exact = [&](std::size_t members, std::size_t tokens) {
      const double seconds =
          (fixed + 1e-5 * static_cast<double>(members)) * static_cast<double>(tokens);
      spent += seconds;
      return seconds;
    };
    const double estimate = detail::gpu::estimated_seconds(262'144, 100, 8, exact);
    CHECK(spent < 3);
    CHECK(estimate == doctest::Approx(exact(262'144, 100)));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace egg::test::gpu_training

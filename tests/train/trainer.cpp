#include "egg/train/trainer.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "egg/train/parity.hpp"
#include "support/backends.hpp"
#include "support/random_data.hpp"
#include "support/small_model.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test {
namespace {

corpus salad() { return corpus::from_bytes(word_salad(5000)); }

trainer trained(const train_options& options, const backend& where, int steps,
                const corpus& text = salad()) {
  trainer run(options, text, where);
  for (int step = 0; step < steps; ++step) run.step();
  return run;
}

TEST_CASE("the weights do not depend on the back end or the threads") {
  for (train_options options : detail::parity_cases()) {
    options.optimizer.population += 260;
    options.tokens = 2;
    const std::string expected =
        trained(options, reference_backend().with_threads(1), 2).weights_hash();
    CHECK(expected != trained(options, best_backend(), 1).weights_hash());
    for (const backend& where : all_backends()) {
      for (const int threads : {1, 2, 7}) {
        INFO(where.name(), " on ", threads);
        CHECK(trained(options, where.with_threads(threads), 2).weights_hash() == expected);
      }
    }
  }
}

TEST_CASE("each of the transformer's options gives one hash on every back end, and over a resume") {
  const temporary_folder folder;
  std::set<std::string> hashes;
  std::vector<train_options> variants = transformer_variants();
  for (std::size_t i = 0; i < variants.size(); ++i) {
    CAPTURE(i);
    train_options& options = variants[i];
    options.optimizer.population = 66;
    options.optimizer.estimator = static_cast<estimator_kind>(i % 3);
    options.model.layers = 1;
    options.tokens = 3;
    trained(options, reference_backend().with_threads(1), 1).save(folder / "half");
    trainer resumed = trainer::load(folder / "half", salad(), best_backend().with_threads(3));
    resumed.step();
    hashes.insert(resumed.weights_hash());
    int threads = 0;
    for (const backend& where : all_backends()) {
      if (where.name() == "reference") continue;
      INFO(where.name());
      CHECK(trained(options, where.with_threads(1 + threads++ % 2), 2).weights_hash() ==
            resumed.weights_hash());
    }
  }
  CHECK(hashes.size() == variants.size());
}

TEST_CASE("a vocabulary of several slices gives one hash on every back end") {
  std::vector<std::uint32_t> tokens(300);
  for (std::uint32_t i = 0; i < tokens.size(); ++i) tokens[i] = i * 769 % 2085;
  const corpus text =
      corpus::from_tokens(tokens, vocabulary::from_texts(std::vector<std::string>(2085, "w")));
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    const train_options options = {
        .model = {.kind = kind, .tied_head = true},
        .optimizer = {.population = 66, .estimator = estimator_kind::projected, .lr = 4},
        .tokens = 2};
    const std::string expected = trained(options, reference_backend(), 2, text).weights_hash();
    CHECK(expected != trained(options, best_backend(), 1, text).weights_hash());
    for (const backend& where : all_backends()) {
      INFO(where.name());
      CHECK(trained(options, where.with_threads(3), 2, text).weights_hash() == expected);
    }
  }
}

TEST_CASE("every rule and estimator teaches the transformer, with a tied head too") {
  const corpus held_out = corpus::from_bytes(word_salad(100, 2));
  for (std::size_t i = 0; i < 12; ++i) {
    CAPTURE(i);
    train_options options = preset("tiny", model_kind::transformer);
    options.model = {.kind = model_kind::transformer, .heads = 1, .tied_head = i % 2 == i / 4 % 2};
    options.optimizer = {.population = 512,
                         .estimator = static_cast<estimator_kind>(i / 4),
                         .rule = static_cast<update_rule>(i % 4),
                         .lr = 1};
    options.tokens = 2;
    CHECK(trained(options, best_backend(), 40).evaluate(held_out).bits_per_byte <
          trained(options, best_backend(), 0).evaluate(held_out).bits_per_byte - 0.2);
  }
}

TEST_CASE("noise that is too large to keep is remade, with the same result") {
  train_options options = preset("tiny");
  options.optimizer.population = 70;
  options.optimizer.rank = 64;
  CHECK(trained(options, best_backend().with_threads(12), 2).weights_hash() ==
        trained(options, best_backend(), 2).weights_hash());
}

TEST_CASE("a tensor larger than one piece of a checkpoint is checked and read whole") {
  const temporary_folder folder;
  train_options options = preset("pairs");
  options.model.width = 16;
  options.optimizer.population = 600'002;
  const auto states = random_source(0).bytes(
      detail::state_bytes(options, detail::model_for(options)), pattern::small);
  detail::atomic_file file(folder / "model");
  detail::write_checkpoint(file, options, trained(options, best_backend(), 0).model().optimizer(),
                           states, "", {});
  file.commit();
  const detail::state_buffer loaded =
      detail::checkpoint(folder / "model")
          .states_of({0, options.optimizer.population}, options.model.width);
  CHECK(std::ranges::equal(loaded, states));
}

TEST_CASE("every operation of a run matches the reference") {
  std::set<std::string> kinds;
  detail::check_parity(best_backend(), [&](const std::string& name) {
    kinds.insert(name.substr(0, name.find(' ')));
  });
  std::set<std::string> expected = {"noise", "update", "write"};
  detail::model_ops::for_each(
      [&]<class Op>(std::type_identity<Op> /*op*/) { expected.insert(Op::name); });
  CHECK(kinds == expected);
}

TEST_CASE("a run that is saved and resumed elsewhere ends in the same file") {
  const temporary_folder folder;
  for (const train_options& options : detail::parity_cases()) {
    trained(options, best_backend(), 4).save(folder / "straight");
    trainer resumed = trained(options, best_backend(), 2);
    resumed.save(folder / "halves");
    resumed = trainer::load(folder / "halves", salad(), reference_backend().with_threads(2));
    CHECK(resumed.steps() == 2);
    resumed.step();
    resumed.step();
    resumed.save(folder / "halves");
    CHECK((read_file(folder / "halves") == read_file(folder / "straight")));
    CHECK(language_model::load(folder / "halves", best_backend()).optimizer().weights_hash() ==
          resumed.weights_hash());
  }
}

TEST_CASE("the seed changes the run, and every tensor is trained") {
  train_options options = preset("tiny");
  options.optimizer.lr = 4;
  const trainer before = trained(options, best_backend(), 0);
  const trainer after = trained(options, best_backend(), 5);
  for (std::size_t i = 0; i < before.model().optimizer().parameters().size(); ++i) {
    const auto first = before.model().optimizer().weights({i});
    CHECK(!std::equal(first.data(), first.data() + first.rows() * first.cols(),
                      after.model().optimizer().weights({i}).data()));
  }
  options.optimizer.seed = 1;
  CHECK(trained(options, best_backend(), 5).weights_hash() != after.weights_hash());
}

TEST_CASE("training beats the bigram on text that has more structure") {
  train_options options = preset("pairs");
  options.model.width = 16;
  options.optimizer.population = 1024;
  const corpus held_out = corpus::from_bytes(word_salad(2000, 2));
  const baselines to_beat = score_baselines(salad(), held_out);
  CHECK(trained(options, best_backend(), 0).evaluate(held_out).bits_per_byte >
        to_beat.unigram - 0.1);
  const trainer run = trained(options, best_backend(), 300);
  CHECK(run.evaluate(held_out).bits_per_byte < to_beat.bigram);

  const std::string text = run.model().sample({.prompt = "the yo", .length = 50, .temperature = 0});
  CHECK(text.size() == 50);
  CHECK(text.starts_with("lk "));
}

TEST_CASE("a group's stream moves on by its tokens, and wraps") {
  std::set<std::uint64_t> starts;
  for (std::uint64_t group = 0; group < 50; ++group) {
    const std::uint64_t start = detail::data_order(0, 8, 0, 1001).position(group);
    CHECK(detail::data_order(0, 8, 500, 1001).position(group) == (start + 500 * 8) % 1001);
    starts.insert(start);
  }
  CHECK(starts.size() > 45);
  CHECK(trained(preset("tiny"), best_backend(), 3, corpus::from_bytes("ab")).steps() == 3);
}

double bits_from_logits(const trainer& run, const std::string& text) {
  const std::vector<std::int16_t> logits = run.model().logits(text);
  double bits = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    double total = 0;
    for (std::size_t c = 0; c < 256; ++c) total += std::exp2(logits[256 * i + c] / 16.0);
    bits += std::log2(total) - logits[256 * i + static_cast<std::uint8_t>(text[i])] / 16.0;
  }
  return bits;
}

TEST_CASE("a wide model scores runs of positions as it does one token at a time") {
  const std::string text = word_salad(45, 2);
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    const train_options options = {.model = {.kind = kind,
                                             .width = 128,
                                             .layers = 2,
                                             .head_bias = false,
                                             .head_deviation = 16},
                                   .optimizer = {.population = 2},
                                   .tokens = 21};
    REQUIRE(detail::lane_tiling(detail::model_for(options).steps.ops).run > 1);
    const trainer run(options, salad(), best_backend());
    const double expected = bits_from_logits(run, text) / static_cast<double>(text.size());
    CHECK(expected > 8.2);  // far from even odds, which a wrong state would give too
    CHECK(std::abs(run.evaluate(corpus::from_bytes(text)).bits_per_byte - expected) < 0.002);
  }
}

TEST_CASE("evaluation is the cross-entropy of the logits, a fresh state for each chunk") {
  const trainer run = trained(preset("tiny"), best_backend(), 2);
  // A zero before each chunk makes it a document of its own, as `logits` reads one.
  std::string text = word_salad(2 * 2048 + 100, 3);
  text[2047] = text[4095] = '\0';
  double bits = 0;
  for (std::size_t start = 0; start < text.size(); start += 2048)
    bits += bits_from_logits(run, text.substr(start, 2048));
  const evaluation score = run.evaluate(corpus::from_bytes(text));
  CHECK(score.bytes == text.size());
  CHECK(std::abs(score.bits_per_byte - bits / static_cast<double>(text.size())) < 0.002);
  CHECK(run.evaluate(corpus::from_bytes(text), 4100).bytes == 4096);
}

TEST_CASE("evaluation reports its progress, which changes no score") {
  const corpus text = corpus::from_bytes(word_salad(2 * 2048 + 300, 3));
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    train_options options = preset("tiny", kind);
    options.tokens = 21;  // so that reports fall inside a transformer's window
    const trainer run = trained(options, best_backend().with_threads(2), 1);
    std::vector<double> shares;
    const evaluation score =
        run.evaluate(text, whole_text, [&](double share) { shares.push_back(share); });
    CHECK(score.bits_per_byte == run.evaluate(text).bits_per_byte);
    REQUIRE(shares.size() >= 8);
    CHECK(std::ranges::adjacent_find(shares, std::greater_equal()) == shares.end());
    CHECK(shares.front() > 0);
    CHECK(shares.back() == 1);
  }
}

TEST_CASE("no score is given per byte for tokens whose length is unknown") {
  const vocabulary vocab = vocabulary::from_texts(std::vector<std::string>{"a", "bc", "\ufffd"});
  const corpus known = corpus::from_tokens(std::vector<std::uint32_t>{0, 1, 1}, vocab);
  const corpus unknown = corpus::from_tokens(std::vector<std::uint32_t>{0, 2, 1}, vocab);
  trainer run(preset("tiny"), unknown, best_backend());
  const step_statistics step = run.step();
  CHECK(std::isnan(step.bits_per_byte));
  CHECK(step.bits_per_token > 0);
  CHECK(run.evaluate(known).bytes == 5);
  CHECK(run.evaluate(unknown).bytes == 0);
  CHECK(std::isnan(run.evaluate(unknown).bits_per_byte));
  CHECK(std::isnan(score_baselines(known, unknown).bigram));
  const baselines scores = score_baselines(unknown, known);
  CHECK(3 * scores.bigram_per_token == doctest::Approx(5 * scores.bigram));
  CHECK(3 * scores.unigram_per_token == doctest::Approx(5 * scores.unigram));
}

TEST_CASE("a run that is resumed from a private checkpoint saves private ones") {
  namespace fs = std::filesystem;
  const temporary_folder folder;
  trained(preset("tiny"), best_backend(), 0).save(folder / "first");
  fs::permissions(folder / "first", fs::perms::owner_read);
  write_file(folder / "second", "");
  fs::permissions(folder / "second", fs::perms::all);
  trainer::load(folder / "first", salad(), best_backend()).save(folder / "second");
  CHECK(fs::status(folder / "second").permissions() == fs::perms::owner_all);
}

TEST_CASE("baselines are smoothed counts") {
  const baselines scores = score_baselines(corpus::from_bytes("aab"), corpus::from_bytes("ab"));
  CHECK(scores.unigram == doctest::Approx(-(std::log2(2.01 / 5.56) + std::log2(1.01 / 5.56)) / 2));
  CHECK(scores.bigram == doctest::Approx(-(std::log2(1.01 / 3.56) + std::log2(1.01 / 4.56)) / 2));
}

TEST_CASE("bad options and sizes are refused before any work") {
  const auto refusal = [](const std::function<void(train_options&)>& change) {
    train_options options;
    change(options);
    return error_from([&] { const trainer run(options, salad(), reference_backend()); });
  };
  CHECK(mentions(refusal([](train_options& o) { o.model.width = 24; }), "multiple of 16"));
  CHECK(mentions(refusal([](train_options& o) { o.model.layers = 257; }), "layers"));
  CHECK(mentions(refusal([](train_options& o) { o.group = 3; }), "group"));
  CHECK(mentions(refusal([](train_options& o) { o.tokens = 0; }), "tokens"));
  CHECK(mentions(refusal([](train_options& o) {
                   o.model.width = 8192;
                   o.model.layers = 256;
                   o.optimizer.population = max_population;
                 }),
                 "TiB of memory"));
  CHECK(
      mentions(error_from([] { preset("huge"); }), "small, layers, pairs, paper, d-eggs or tiny"));
  CHECK(mentions(error_from([] { const trainer run({}, corpus()); }), "empty"));
}

/// Rewrites a checkpoint's metadata, with a checksum that fits.
void rewrite(const std::filesystem::path& path, const std::string& key, const std::string& value) {
  const detail::safetensors_file file(path);
  std::map<std::string, std::string> metadata = file.metadata();
  metadata[key] = value;
  metadata["checksum"] = detail::checkpoint_checksum(metadata, file.tensors());
  detail::write_safetensors(path, metadata, file.tensors());
}

TEST_CASE("a checkpoint that is cut, altered, newer or from other text is refused") {
  const temporary_folder folder;
  const auto path = folder / "model";
  trained(preset("tiny"), best_backend(), 1).save(path);
  const std::string whole = read_file(path);
  const auto refusal = [&] {
    return error_from([&] { language_model::load(path, reference_backend()); });
  };
  REQUIRE(refusal().empty());
  CHECK(
      mentions(error_from([&] { trainer::load(path, salad().slice(0, 4999)); }), "another corpus"));

  random_source random(0);
  for (int trial = 0; trial < 60; ++trial) {
    const std::size_t at = random.below(random.coin() ? 2000 : whole.size());
    CAPTURE(at);
    std::string altered = whole;
    altered[at] ^= 1;
    write_file(path, trial % 4 == 0 ? whole.substr(0, at) : altered);
    CHECK(mentions(refusal(), path.native()));
  }

  nlohmann::json wider = detail::options_to_json(preset("tiny"));
  wider["width"] = 48;
  const std::vector<std::vector<std::string>> changes = {
      {"format_version", "3", "newer"}, {"numerics_version", "2", "newer"},
      {"format", "pt", "not an egg"},   {"step", "-1", "step"},
      {"options", "{}", "options"},     {"options", wider.dump(), "shape"}};
  for (const auto& change : changes) {
    write_file(path, whole);
    rewrite(path, change[0], change[1]);
    CHECK(mentions(refusal(), change[2]));
  }
}

// The file was written by an x86 build. Its hashes pin the format and the numerics on every
// platform.
TEST_CASE("a checkpoint of format 1 opens, and continues as it always has") {
  trainer run = trainer::load(EGG_TEST_DATA "/format-1.safetensors",
                              corpus::from_bytes(word_salad(1000)), best_backend());
  CHECK(run.steps() == 3);
  CHECK(run.weights_hash() == "b33a6310f3928e35");
  run.step();
  run.step();
  CHECK(run.weights_hash() == "419a9663723cd02b");
}

TEST_CASE("a checkpoint of format 2 opens with its tables, and continues as it always has") {
  trainer run = trainer::load(EGG_TEST_DATA "/format-2.safetensors",
                              corpus::from_bytes(word_salad(1000)), best_backend());
  CHECK(run.weights_hash() == "4591ded209aecd67");
  run.step();
  run.step();
  CHECK(run.weights_hash() == "596d0a43a3c6831e");
}

// The same for a transformer with every optional part, on a vocabulary of three tokens.
TEST_CASE("a transformer of format 1 opens with its vocabulary, and continues as it always has") {
  const std::filesystem::path path = EGG_TEST_DATA "/format-1-transformer.safetensors";
  const vocabulary vocab = language_model::load(path, best_backend()).vocab();
  CHECK(vocab.text(2) == "shell");
  std::vector<std::uint32_t> tokens(200);
  for (std::uint32_t i = 0; i < tokens.size(); ++i) tokens[i] = i * i / 7 % 3;
  trainer run = trainer::load(path, corpus::from_tokens(tokens, vocab), best_backend());
  CHECK(run.weights_hash() == "cc58d7c365a23d19");
  run.step();
  run.step();
  CHECK(run.weights_hash() == "e6d503eef4605a76");
}

}  // namespace
}  // namespace egg::test

// N-gram tables, training by node perturbation, runs that start from a checkpoint, and the 5-gram.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "egg/train/trainer.hpp"
#include "support/backends.hpp"
#include "support/random_data.hpp"
#include "support/small_model.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::ngrams_and_draws {
namespace {

train_options brief(const char* name, model_kind kind = model_kind::gru) {
  train_options options = preset(name, kind);
  options.model.width = 16;
  options.optimizer.population = 64;
  options.tokens = 4;
  options.draws = 4;
  return options;
}

trainer after(int steps, const train_options& options, const corpus& text,
              const backend& where = best_backend()) {
  trainer run(options, text, where);
  for (int step = 0; step < steps; ++step) run.step();
  return run;
}

corpus words(std::size_t size = 5000, std::uint64_t seed = 1) {
  return corpus::from_bytes(word_salad(size, seed));
}

TEST_CASE("a position sees its latest n tokens in the tables, and no later one") {
  for (const std::size_t layers : {0U, 1U}) {
    for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
      train_options options = brief("small", kind);
      options.model.layers = layers;
      options.model.ngrams = 5;
      options.model.ngram_rows = 256;  // so that every row has been trained
      const trainer run = after(20, options, words());
      const std::string text = word_salad(24, 3);
      const std::vector<std::int16_t> logits = run.model().logits(text);
      std::string changed = text;
      changed[10] = '#';
      const std::vector<std::int16_t> other = run.model().logits(changed);
      for (std::ptrdiff_t t = 0; t < (layers == 0 ? 24 : 16); ++t) {
        INFO(layers, " layers, position ", t);
        const bool is_same = std::equal(logits.begin() + 256 * t, logits.begin() + 256 * (t + 1),
                                        other.begin() + 256 * t);
        CHECK(is_same == (t <= 10 || t > 15));
      }
    }
  }
}

TEST_CASE("training reads the rows that evaluation does, and each token once in a pass") {
  // The text ends a document, so that its start has no history whichever way it is reached.
  const corpus text = corpus::from_bytes(word_salad(1023) + '\0');
  const temporary_folder folder;
  train_options options = brief("small");
  after(30, options, text).save(folder / "model");
  options.optimizer.lr = 0;
  trainer still = trainer::start_from(folder / "model", options, text, best_backend());
  double bits = 0;
  for (int step = 0; step < 4; ++step) bits += still.step().bits_per_byte / 4;
  CHECK(bits < 2);
  CHECK(bits == doctest::Approx(still.evaluate(text).bits_per_byte).epsilon(1e-9));
}

TEST_CASE("a step changes only the rows that it read, whatever the size of the tables") {
  train_options options = brief("small");
  options.model.ngram_rows = 1 << 14;
  const trainer run = after(1, options, words());
  const optimizer& search = run.model().optimizer();
  std::size_t tables = 0;
  for (const state_view& array : search.state_views()) {
    CHECK(!array.name.starts_with("optimizer.average.ngrams"));
    if (!array.name.starts_with("optimizer.row_state.")) continue;
    ++tables;
    const auto* states = reinterpret_cast<const detail::row_state*>(array.bytes.data());
    const auto visited =
        std::count_if(states, states + array.shape[0],
                      [](const detail::row_state& each) { return each.next_step != 0; });
    CHECK(visited > 10);
    CHECK(visited <= 256);
  }
  CHECK(tables == 8);
}

TEST_CASE("tables are sized from the text, and the size is stored") {
  CHECK(after(0, brief("small"), words()).model().options().model.ngram_rows == 2048);
  CHECK(detail::sized_for(preset("small"), 1'060'000).model.ngram_rows == 65'536);
  CHECK(detail::sized_for(preset("small"), 1'000'000'000).model.ngram_rows == 262'144);
  train_options wide = preset("small");
  wide.model.width = 256;
  CHECK(detail::sized_for(wide, 1'060'000).model.ngram_rows == 8192);
  const train_options usual = detail::sized_for(preset("small"), 1'060'000);
  CHECK(detail::parameter_bytes(usual, detail::model_for(usual).parameters) < 60'000'000);
}

TEST_CASE("node perturbation gives one hash with each of the transformer's options") {
  std::set<std::string> hashes;
  const std::vector<train_options> variants = transformer_variants();
  for (train_options options : variants) {
    options.optimizer = {.population = 34, .estimator = estimator_kind::nodes, .lr = 4};
    options.model.layers = 1;
    options.model.ngrams = 2 * (hashes.size() % 2);
    options.tokens = 3;
    options.draws = 2;
    const std::string expected = after(2, options, words(), reference_backend()).weights_hash();
    hashes.insert(expected);
    CHECK(after(2, options, words(), best_backend().with_threads(2)).weights_hash() == expected);
  }
  CHECK(hashes.size() == variants.size());
}

TEST_CASE("node perturbation gives one hash on a vocabulary of many runs of classes") {
  std::vector<std::uint32_t> tokens(300);
  for (std::uint32_t i = 0; i < tokens.size(); ++i) tokens[i] = i * 769 % 2085;
  const corpus text =
      corpus::from_tokens(tokens, vocabulary::from_texts(std::vector<std::string>(2085, "w")));
  train_options options = brief("small");
  options.model.width = 48;
  options.optimizer.population = 18;
  options.draws = 19;
  const std::string expected = after(2, options, text, reference_backend()).weights_hash();
  for (const backend& where : all_backends()) {
    INFO(where.name());
    CHECK(after(2, options, text, where.with_threads(3)).weights_hash() == expected);
  }
}

/// Each random letter comes again, as a capital, after one more letter: a b A c B d C …
corpus echoes(std::uint64_t seed) {
  random_source random(seed);
  std::string text = "a";
  for (char last = 'a'; text.size() < 4000;) {
    const auto next = static_cast<char>('a' + random.below(4));
    text += {next, static_cast<char>(last - 'a' + 'A')};
    last = next;
  }
  return corpus::from_bytes(text);
}

TEST_CASE("training beats the bigram without tables, through a state and through attention") {
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    train_options options = brief("layers", kind);
    options.tokens = 8;
    options.optimizer.population = 32;
    // A model that knows only the latest token needs 2 bits for every letter.
    CHECK(after(200, options, echoes(1)).evaluate(echoes(2).slice(0, 400)).bits_per_byte < 1.6);
  }
}

TEST_CASE("tables learn words, and nothing from random bytes") {
  const corpus held_out = words(2000, 2);
  const baselines to_beat = score_baselines(words(), held_out);
  CHECK(after(100, brief("small"), words()).evaluate(held_out).bits_per_byte <
        to_beat.bigram - 0.2);

  std::string bytes;
  for (std::uint64_t i = 0; i < 6000; ++i) bytes += static_cast<char>(detail::mix(3, i));
  const corpus noise = corpus::from_bytes(bytes);
  CHECK(after(60, brief("small"), noise.slice(0, 4000))
            .evaluate(noise.slice(4000, 2000))
            .bits_per_byte > 7.98);
}

TEST_CASE("a run starts from a checkpoint's weights, on other text and with other options") {
  const temporary_folder folder;
  const corpus held_out = words(1000, 2);
  for (const train_options& first : {brief("small"), preset("tiny")}) {
    const trainer old = after(20, first, words());
    old.save(folder / "old");
    train_options options = detail::with_architecture(brief("layers"), first);
    options.optimizer.seed = 5;
    trainer run = trainer::start_from(folder / "old", options, words(9000, 4), best_backend());
    CHECK(run.steps() == 0);
    const double start = old.evaluate(held_out).bits_per_byte;
    CHECK(run.evaluate(held_out).bits_per_byte == start);
    while (run.steps() < 20) run.step();
    CHECK(run.evaluate(held_out).bits_per_byte < start);

    options.model.mlp_activation = activation::gelu;
    CHECK(mentions(error_from([&] { trainer::start_from(folder / "old", options, words()); }),
                   R"(have activation "relu", not "gelu")"));
  }
  const corpus ids = corpus::from_tokens(
      std::vector<std::uint32_t>(9), vocabulary::from_texts(std::vector<std::string>{"a", "b"}));
  CHECK(mentions(error_from([&] { trainer::start_from(folder / "old", preset("tiny"), ids); }),
                 "vocabulary"));
}

/// Interpolated Kneser-Ney from its definition. Both texts start with four zeros.
double five_gram_bits(const std::string& training, const std::string& held_out) {
  std::map<std::string, std::map<char, double>> counts;  // by context
  for (std::size_t at = 4; at < training.size(); ++at)
    ++counts[training.substr(at - 4, 4)][training[at]];
  for (std::size_t length = 4; length > 0; --length) {
    for (const auto& [context, followers] : std::map(counts)) {
      if (context.size() != length) continue;
      for (const auto& [token, count] : followers) ++counts[context.substr(1)][token];
    }
  }
  double bits = 0;
  for (std::size_t at = 4; at < held_out.size(); ++at) {
    double probability = 1.0 / 256;
    for (std::size_t length = 0; length <= 4; ++length) {
      const std::map<char, double>& followers = counts[held_out.substr(at - length, length)];
      double total = 0;
      for (const auto& [token, count] : followers) total += count;
      if (total == 0) break;
      const double own = followers.contains(held_out[at]) ? followers.at(held_out[at]) - 0.85 : 0;
      probability = (own + 0.85 * static_cast<double>(followers.size()) * probability) / total;
    }
    bits -= std::log2(probability);
  }
  return bits / static_cast<double>(held_out.size() - 4);
}

TEST_CASE("the 5-gram is interpolated Kneser-Ney") {
  const std::string training = word_salad(2000);
  const std::string held_out = word_salad(500, 2) + "unseen #@";
  const baselines scores =
      score_baselines(corpus::from_bytes(training), corpus::from_bytes(held_out));
  const std::string zeros(4, '\0');
  CHECK(scores.five_gram == doctest::Approx(five_gram_bits(zeros + training, zeros + held_out)));
  CHECK(scores.five_gram_counted == 2000);
}

TEST_CASE("the 5-gram stops counting when its table is full") {
  detail::kneser_ney grams(1 << 18, 100);
  std::uint32_t counted = 0;
  for (; !grams.is_full(); ++counted) grams.count({counted, 1, 2, 3}, counted);
  CHECK(counted >= 100);
  CHECK(grams.bits({0, 1, 2, 3}, 0) < 2);
  CHECK(grams.bits({0, 1, 2, 3}, 9999) > 18);
}

}  // namespace
}  // namespace egg::test::ngrams_and_draws

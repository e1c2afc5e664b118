// What holds for any GPT-2. tests/python/test_gpt2.py compares one with its equations.

#include "egg/gpt2.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "support/backends.hpp"
#include "support/random_data.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test {
namespace {

/// No size is a multiple of a block or of a vector. It has a token for each byte, and no merges.
class tiny_gpt2 {
 public:
  static constexpr std::uint64_t classes = 257;
  static constexpr std::uint64_t context = 53;

  tiny_gpt2() {
    constexpr std::uint64_t width = 44;
    constexpr std::uint64_t hidden = 70;
    add("wte.weight", {classes, width});
    add("wpe.weight", {context, width});
    add_layer("ln_f", {width});
    for (const std::string layer : {"h.0.", "h.1."}) {
      add_layer(layer + "ln_1", {width});
      add_layer(layer + "attn.c_attn", {width, 3 * width});
      add_layer(layer + "attn.c_proj", {width, width});
      add_layer(layer + "ln_2", {width});
      add_layer(layer + "mlp.c_fc", {width, hidden});
      add_layer(layer + "mlp.c_proj", {hidden, width});
    }
    detail::write_safetensors(folder_ / "model.safetensors", {}, tensors_);
    const nlohmann::json config = {{"vocab_size", classes}, {"n_positions", context},
                                   {"n_embd", width},       {"n_inner", hidden},
                                   {"n_layer", 2},          {"n_head", 2}};
    write_file(folder_ / "config.json", config.dump());

    nlohmann::json numbers = {{"<|endoftext|>", 256}};
    unsigned spare = 0x100;
    for (unsigned byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      const unsigned code = is_visible ? byte : spare++;
      const std::string two = {static_cast<char>(0xc0 | code >> 6),
                               static_cast<char>(0x80 | code % 64)};
      numbers[code < 128 ? std::string(1, static_cast<char>(code)) : two] = byte;
    }
    write_file(folder_ / "vocab.json", numbers.dump());
    write_file(folder_ / "merges.txt", "#version: 0.2\n");
  }

  [[nodiscard]] gpt2_model load(gpt2_options options = {},
                                const backend& where = best_backend()) const {
    return gpt2_model::load(folder_.path(), options, where);
  }

 private:
  void add(const std::string& name, const std::vector<std::uint64_t>& shape) {
    std::vector<float>& values = values_.emplace_back(shape[0] * (shape.size() > 1 ? shape[1] : 1));
    for (float& value : values) value = static_cast<float>(random_.between(-9999, 9999)) / 16384;
    tensors_.push_back({name, "F32", shape, std::as_bytes(std::span(values))});
  }

  void add_layer(const std::string& name, const std::vector<std::uint64_t>& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape.back()});
  }

  temporary_folder folder_;
  random_source random_{1};
  std::deque<std::vector<float>> values_;
  std::vector<detail::tensor_record> tensors_;
};

std::vector<std::uint32_t> whole_context() {
  return random_source(2).indices(tiny_gpt2::context, tiny_gpt2::classes);
}

std::vector<float> all_logits(gpt2_model model) {
  std::vector<float> all;
  model.read(whole_context(), [&](std::size_t first, matrix_view<const float> logits) {
    CHECK(first * logits.cols() == all.size());
    for (std::size_t row = 0; row < logits.rows(); ++row)
      all.insert(all.end(), logits.row(row), logits.row(row) + logits.cols());
  });
  return all;
}

TEST_CASE("GPT-2's int8 logits have the same bits on every back end, and on every processor") {
  const tiny_gpt2 files;
  const std::vector<float> expected = all_logits(files.load({}, reference_backend()));
  for (const backend& where : all_backends()) {
    CAPTURE(where.name());
    CHECK(all_logits(files.load({}, where)) == expected);
  }
  // An x86 build's, which the builds for Arm must match.
  std::uint64_t hash = 0;
  for (const float logit : expected) hash = detail::mix(hash, std::bit_cast<std::uint32_t>(logit));
  CHECK(hash == 14291237641804336975U);
}

TEST_CASE("GPT-2's float32 logits agree among the back ends") {
  const tiny_gpt2 files;
  const auto expected = all_logits(files.load({gpt2_precision::float32}, reference_backend()));
  for (const backend& where : all_backends()) {
    CAPTURE(where.name());
    CHECK(std::ranges::equal(all_logits(files.load({gpt2_precision::float32}, where)), expected,
                             [](float one, float other) { return std::abs(one - other) < 1e-4F; }));
  }
}

TEST_CASE("GPT-2's logits do not depend on the threads, the batches or what the cache held") {
  const tiny_gpt2 files;
  const std::vector<std::uint32_t> tokens = whole_context();
  for (const gpt2_precision precision : {gpt2_precision::int8, gpt2_precision::float32}) {
    const std::vector<float> expected = all_logits(files.load({precision}));
    CHECK(all_logits(files.load({precision, 1})) == expected);
    CHECK(all_logits(files.load({precision, 29}, best_backend().with_threads(3))) == expected);

    gpt2_model model = files.load({precision, 7}, best_backend().with_threads(2));
    model.read(random_source(3).indices(tiny_gpt2::context, tiny_gpt2::classes));
    model.rewind();
    for (const std::size_t count : {17U, 1U, 1U, 7U, 27U}) {
      const std::span<const float> logits =
          model.read(std::span(tokens).subspan(model.position(), count));
      CHECK(std::ranges::equal(logits, std::span(expected).subspan(
                                           (model.position() - 1) * logits.size(), logits.size())));
    }
    model.rewind(52);
    CHECK(model.read(std::span(tokens).last(1)).back() == expected.back());
  }
}

TEST_CASE("GPT-2 refuses tokens that it cannot read, and keeps its place") {
  const tiny_gpt2 files;
  gpt2_model model = files.load();
  const auto refusal = [&](const std::vector<std::uint32_t>& tokens) {
    return error_from([&] { model.read(tokens); });
  };
  CHECK(refusal({1, 2}).empty());
  CHECK(mentions(refusal({}), "no token"));
  CHECK(mentions(refusal({3, 257}), "outside the vocabulary"));
  CHECK(mentions(refusal(std::vector<std::uint32_t>(52)), "end of the context"));
  CHECK(model.position() == 2);
}

TEST_CASE("every F16 value is read exactly") {
  for (std::uint32_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = static_cast<int>(bits >> 10);
    const float size = std::ldexp(static_cast<float>((bits & 0x3ff) + (exponent > 0 ? 1024 : 0)),
                                  std::max(exponent, 1) - 25);
    if (detail::from_half(bits) != size || detail::from_half(bits | 0x8000) != -size) FAIL(bits);
  }
  CHECK(detail::from_half(0xfc00) == -INFINITY);
  CHECK(std::isnan(detail::from_half(0x7e00)));
}

}  // namespace
}  // namespace egg::test

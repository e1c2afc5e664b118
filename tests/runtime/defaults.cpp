// This program links egg::portable, so every default dispatches. CTest runs it with each value of
// EGG_BACKEND, and with one that names nothing: only a default that dispatches can notice that.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <type_traits>
#include <vector>

#include "egg/train.hpp"
#include "support/backends.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test {
namespace {

static_assert(std::is_same_v<packed_weights<>, portable_weights>);

std::string requested_backend() {
  const char* named = std::getenv("EGG_BACKEND");
  return named != nullptr && *named != '\0' ? named : "auto";
}

/// Empty if that back end can run here.
std::string refusal_of_request() {
  return error_from([] { find_backend(requested_backend()); });
}

TEST_CASE("by default, kernels are those that EGG_BACKEND names") {
  constexpr std::size_t rows = 40;
  constexpr std::size_t cols = 72;
  std::vector<std::int8_t> values = detail::scrambled_bytes(1, rows * cols);
  const matrix_view<std::int8_t> w(values.data(), rows, cols);
  const std::vector<float> reals(cols, 1);
  const matrix_view<const float> real_row(reals.data(), 1, cols);

  const std::string refusal = refusal_of_request();
  CHECK(error_from([&] { const packed_weights packed(w); }) == refusal);
  CHECK(error_from([&] { const scaled_weights packed(real_row); }) == refusal);
  CHECK(error_from([&] { const scaled_rows quantised(real_row); }) == refusal);
  CHECK(error_from([&] { activate(w, activation::gelu); }) == refusal);
  if (!refusal.empty()) return;

  // Results are the same on every back end, but the packed layouts are not.
  const detail::kernel_table& named = detail::find_kernels(requested_backend());
  detail::aligned_buffer<std::int8_t> layout(named.on_rows<detail::packed_size_op>()(rows, cols));
  named.on_rows<detail::pack_op>()({detail::operand_of(w), rows, cols}, layout.data());
  const packed_weights packed(w);
  CHECK(std::equal(layout.begin(), layout.end(), detail::packed_access::values(packed)));
}

TEST_CASE("by default, optimisers, trainers and models use the back end that EGG_BACKEND names") {
  const train_options options = preset("tiny");
  const corpus text = corpus::from_bytes(std::string(4096, 'a'));
  const temporary_folder folder;
  trainer(options, text, reference_backend()).save(folder / "model");
  const std::vector<std::byte> saved = optimizer(options.optimizer, reference_backend()).save();

  const std::string refusal = refusal_of_request();
  CHECK(error_from([&] { const optimizer search(options.optimizer); }) == refusal);
  CHECK(error_from([&] { optimizer::restore(saved); }) == refusal);
  CHECK(error_from([&] { const trainer run(options, text); }) == refusal);
  CHECK(error_from([&] { trainer::load(folder / "model", text); }) == refusal);
  CHECK(error_from([&] { language_model::load(folder / "model"); }) == refusal);
  if (refusal.empty())
    CHECK(preferred_backend().name() == find_backend(requested_backend()).name());
}

TEST_CASE("an operation that the portable library lacks is an error") {
  CHECK(mentions(error_from([] { arch::portable::find_kernel("unlisted"); }), "'unlisted'"));
}

}  // namespace
}  // namespace egg::test

// The public kernels on a user's own stream and memory.

#include "gpu/host/direct.hpp"

#include <iostream>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "egg/ops/layernorm.hpp"
#include "egg/ops/rescale.hpp"
#include "gpu/host/gpu_device.hpp"
#include "gpu/host/launches.hpp"

namespace egg {
namespace detail::gpu {
namespace {

/// Calls `choose` once for each device. Each caller's lambda has its own type, and so its own map.
template <class Choose>
auto once_for(const platform& toolkit, int device, const Choose& choose) {
  static std::mutex lock;
  static std::map<std::pair<const platform*, int>, decltype(choose())> known;
  const std::scoped_lock guard(lock);
  const std::pair key(&toolkit, device);
  if (!known.contains(key)) known.emplace(key, choose());
  return known.at(key);
}

atom_kind remembered_atom(const platform& toolkit, int device) {
  return once_for(toolkit, device, [&] { return choose_atom(toolkit, device, std::cerr); });
}

template <class T>
strided<T> aligned_rows(const char* what, matrix_view<T> view, std::size_t col_unit = unit) {
  const std::size_t stride_bytes = view.rows() > 1 ? view.stride() * sizeof(T) : 0;
  if ((reinterpret_cast<std::uintptr_t>(view.data()) | stride_bytes) % unit != 0 ||
      view.cols() % col_unit != 0) {
    throw error(std::string(what) +
                ": on a GPU, rows must start at multiples of 16 bytes and have a " +
                "multiple of " + std::to_string(col_unit) + " values: pad them");
  }
  require(view.rows() <= INT32_MAX && view.stride() <= INT32_MAX,
          "on a GPU, a matrix may have 2147483647 rows at most, and as long a stride");
  return {view.data(), view.stride()};
}

/// One row that all share, or none, or one for each.
rows_in vector_rows(const char* what, gpu_stream::input vector, gpu_stream::input x) {
  if (vector.rows() == 0) return {};
  require_shared_or_own(what, vector, x.rows(), x.cols());
  return {aligned_rows(what, vector).data, vector.rows() == 1 ? 0 : vector.stride()};
}

matmul_task checked_product(gpu_stream::input x, gpu_stream::input w,
                            const gpu_perturbation* given) {
  require_shape("gemm: x", x, x.rows(), w.cols());
  require(w.cols() >= 1 && w.cols() <= (given != nullptr ? max_perturbed_depth : max_depth),
          "gemm: the depth must be 1 to 131071, or to 65535 with noise, for a sum to fit 32 bits");
  require(w.rows() % unit == 0,
          "gemm: on a GPU, the weights must have a multiple of 16 rows: pad them");
  matmul_task task = plain_matmul(aligned_rows("gemm: x", x), aligned_rows("gemm: w", w), x.rows(),
                                  w.rows(), w.cols());
  if (given == nullptr) return task;
  const perturbation& noise = given->noise;
  require_valid(noise, given->paired ? ceil_div(x.rows(), 2) : x.rows(), w.rows(), w.cols());
  task.a = aligned_rows("gemm: a", noise.a);
  task.b = aligned_rows("gemm: b", noise.b);
  task.rank = narrow(noise.rank);
  task.paired = given->paired ? 1 : 0;
  task.multiplier = noise.multiplier;
  task.shift = noise.shift;
  return task;
}

launch look_up(gpu_stream::input table, const u32* tokens, const gpu_perturbation& given,
               gpu_stream::output out) {
  const perturbation& noise = given.noise;
  const std::size_t a_size = tokens != nullptr ? table.rows() : table.cols();
  require_valid(noise, given.paired ? ceil_div(out.rows(), 2) : out.rows(), a_size, table.cols());
  return launch_of(look_up_task{aligned_rows("the table or vector", table),
                                tokens,
                                {noise.a.data(), noise.a.stride()},
                                aligned_rows("perturbation: b", noise.b),
                                aligned_rows("out", out),
                                out.rows(),
                                narrow(a_size),
                                narrow(out.cols()),
                                narrow(noise.rank),
                                given.paired ? 1U : 0U,
                                noise.multiplier,
                                noise.shift},
                   out.rows() * out.cols() / unit);
}

void start(const direct_stream& to, const launch& work) {
  if (work.groups > 0) to.stream->run({&work, 1});
}

void multiply(const direct_stream& on, matmul_task task, matrix_view<std::int32_t> y) {
  require_shape("gemm: y", y, task.rows, task.cols);
  task.output = matmul_output::sums;
  task.out = aligned_rows("gemm: y", y).data;
  task.out_stride = y.stride();
  start(on, matmul_launch(on.atom, task));
}

matmul_task requantized(matmul_task task, const requantize<>& rule) {
  require_valid(rule, task.rows, task.cols);
  task.out = aligned_rows("requantize: out", rule.out).data;
  task.out_stride = rule.out.stride();
  task.divisor = {rule.shift, rule.multiplier};
  task.sum_bias = rule.bias.empty() ? nullptr : rule.bias.data();
  set_activation(task, rule.function);
  return task;
}

void multiply(const direct_stream& on, const matmul_task& task, const requantize<>& rule) {
  start(on, matmul_launch(on.atom, requantized(task, rule)));
}

}  // namespace

backend verified_backend(const platform& toolkit, int device) {
  const atom_kind atom = remembered_atom(toolkit, device);
  const u32 fused_widths = once_for(
      toolkit, device, [&] { return choose_fused_widths(toolkit, device, atom, std::cerr); });
  return make_backend(toolkit, device, atom, {.fused_widths = fused_widths});
}

gpu_stream verified_stream(const platform& toolkit, void* stream) {
  std::unique_ptr<runtime> borrowed = toolkit.borrow(stream);
  const atom_kind atom = remembered_atom(toolkit, borrowed->device());
  return gpu_stream(std::make_shared<direct_stream>(direct_stream{std::move(borrowed), atom}));
}

}  // namespace detail::gpu

using namespace detail;
using namespace detail::gpu;

gpu_stream::gpu_stream(std::shared_ptr<direct_stream> stream) : stream_(std::move(stream)) {}

void gpu_stream::gemm(input x, input w, matrix_view<std::int32_t> y) const {
  multiply(*stream_, checked_product(x, w, nullptr), y);
}

void gpu_stream::gemm(input x, input w, const requantize<>& rule) const {
  multiply(*stream_, checked_product(x, w, nullptr), rule);
}

void gpu_stream::gemm(input x, input w, const gpu_perturbation& noise,
                      matrix_view<std::int32_t> y) const {
  multiply(*stream_, checked_product(x, w, &noise), y);
}

void gpu_stream::gemm(input x, input w, const gpu_perturbation& noise,
                      const requantize<>& rule) const {
  multiply(*stream_, checked_product(x, w, &noise), rule);
}

gpu_perturbation gpu_stream::noise(const population& members, parameter_id id, std::size_t first,
                                   output a, output b) const {
  require(first % 2 == 0, "noise: start at an even member");
  const noise_spec& spec = population_access::noise_of(members, id, {first, 2 * a.rows()});
  const perturbation made{a, b, spec.rank, spec.multiplier, spec.shift};
  require_valid(made, a.rows(), spec.a_size, spec.b_size);
  require((spec.a_size | spec.b_size) % unit == 0,
          "noise: on a GPU, a parameter's rows and columns must be multiples of 16: pad them");
  const auto fill = [&](factor side, output out) {
    const std::size_t size = out.cols() / spec.rank;
    return launch_of(
        given_noise_task{spec.stream, first / 2, aligned_rows("noise: a or b", out), out.rows(),
                         static_cast<std::uint32_t>(spec.kind), narrow(spec.rank),
                         static_cast<std::uint32_t>(side), narrow(size)},
        out.rows() * size / unit);
  };
  for (const launch& each : {fill(factor::a, a), fill(factor::b, b)}) start(*stream_, each);
  return {made, true};
}

void gpu_stream::embed(input table, std::span<const std::uint32_t> tokens,
                       const gpu_perturbation& noise, output out) const {
  require_shape("embed: out", out, tokens.size(), table.cols());
  if (!tokens.empty()) start(*stream_, look_up(table, tokens.data(), noise, out));
}

void gpu_stream::perturb_vector(input values, const gpu_perturbation& noise, output out) const {
  require_shape("perturb_vector: values", values, 1, out.cols());
  start(*stream_, look_up(values, nullptr, noise, out));
}

void gpu_stream::gru_step(input x, const gru_cell<gpu_weights>& cell, output state,
                          std::span<std::byte> workspace) const {
  const std::size_t size = state.rows() * state.cols();
  require_shape("gru_step: state", state, x.rows(), state.cols());
  require(state.stride() == state.cols() && workspace.size() >= 3 * size,
          "gru_step: give the state's rows end to end, and a workspace of three times their size");
  aligned_rows("gru_step: state", state);
  const auto part = [&](std::size_t index) {
    return output(reinterpret_cast<std::int8_t*>(workspace.data()) + index * size, x.rows(),
                  state.cols());
  };
  const auto product = [&](input in, const gpu_weights& weights, output out) {
    return requantized(
        checked_product(in, weights.values, weights.noise ? &*weights.noise : nullptr),
        {.out = out, .shift = cell.shift, .multiplier = cell.multiplier});
  };
  const auto recurrent = [&](input in, const gpu_weights& weights, input bias, output out) {
    gpu::matmul_task task = product(in, weights, out);
    task.addend = out.data();
    task.bias = vector_rows("gru_step: a bias", bias, state);
    task.state = state.data();
    return task;
  };
  gpu::matmul_task gate = recurrent(state, cell.forget_state, cell.forget_bias, part(0));
  gate.gated = part(2).data();
  gpu::matmul_task blend = recurrent(part(2), cell.candidate_state, cell.candidate_bias, part(1));
  blend.forget = part(0).data();
  for (const gpu::matmul_task& each : {product(x, cell.forget_input, part(0)),
                                       product(x, cell.candidate_input, part(1)), gate, blend}) {
    start(*stream_, matmul_launch(stream_->atom, each));
  }
}

void gpu_stream::layernorm(input x, input gain, input bias, output out) const {
  require_layernorm_operands(x, gain, bias, out);
  const row_shape shape = shape_of(x.rows(), x.rows(), x.cols());
  start(*stream_, launch_of(normalize_task{shape, aligned_rows("layernorm: x", x),
                                           vector_rows("layernorm: gain", gain, x),
                                           vector_rows("layernorm: bias", bias, x),
                                           aligned_rows("layernorm: out", out)},
                            row_threads(shape)));
}

void gpu_stream::rescale(matrix_view<const std::int16_t> x, output out, int peak) const {
  require_rescale_operands(x, out, peak);
  const row_shape shape = shape_of(x.rows(), x.rows(), x.cols());
  start(*stream_, launch_of(rescale_task{shape, aligned_rows("rescale: x", x),
                                         aligned_rows("rescale: out", out), peak},
                            row_threads(shape)));
}

void gpu_stream::rope(output x, matrix_view<const std::int16_t> angles) const {
  require_head_size(angles.cols());
  require(x.cols() % angles.cols() == 0, "rope: the head size must divide the width");
  require(angles.rows() == x.rows() && angles.stride() == angles.cols(),
          "rope: give one row of angles for each row of x, end to end");
  const row_shape shape = shape_of(x.rows(), 1, x.cols());
  start(*stream_,
        launch_of(rope_task{shape, aligned_rows("rope: x", x),
                            aligned_rows("rope: angles", angles, head_unit).data, angles.cols()},
                  unit_threads(shape)));
}

std::size_t gpu_stream::attention_bytes(input k, const attention_options& options) {
  return cache_bytes(k.rows() + 3 * options.sequences, k.cols());
}

void gpu_stream::attention(input q, input k, input v, output out, std::span<std::byte> workspace,
                           const attention_options& options) const {
  const attention_task task = checked_attention(q, k, v, out, options);
  const head_task& head = task.first;
  require(workspace.size() >= attention_bytes(k, options) &&
              reinterpret_cast<std::uintptr_t>(workspace.data()) % unit == 0,
          "attention: give a workspace of `attention_bytes`, at a multiple of 16 bytes");
  if (head.queries == 0) return;
  require(out.data() != q.data(), "attention: on a GPU, out may not be q");
  const auto by_sequence = []<class T>(const char* what, matrix_view<T> view, std::size_t rows) {
    return sequence_rows<T>{aligned_rows(what, view).data, rows * view.stride(), view.stride()};
  };
  const cache_view cache{reinterpret_cast<std::int8_t*>(workspace.data()), narrow(task.sequences),
                         narrow(task.heads), narrow(round_up(head.keys, 4)), narrow(head.size)};
  stream_->stream->run(
      attention_launches({cache, by_sequence("attention: k", k, task.room),
                          by_sequence("attention: v", v, task.room), 0, narrow(head.keys)},
                         {cache, by_sequence("attention: q", q, head.queries),
                          by_sequence("attention: out", out, head.queries),
                          narrow(head.keys - head.queries), narrow(head.queries), head.divisor}));
}

void gpu_stream::cross_entropy(matrix_view<const std::int16_t> logits,
                               std::span<const std::uint32_t> targets,
                               std::span<std::int32_t> losses) const {
  require(logits.cols() >= 1 && logits.cols() <= max_classes,
          "cross_entropy: 1 to 262144 classes are allowed");
  require(targets.size() == logits.rows() && losses.size() == logits.rows(),
          "cross_entropy: give one target and one loss for each row");
  const row_shape shape = shape_of(logits.rows(), logits.rows(), logits.cols());
  start(*stream_,
        launch_of(softmax_task<std::int16_t>{shape,
                                             aligned_rows("cross_entropy: logits", logits, 1),
                                             {0, logits.cols(), logits.cols()},
                                             targets.data(),
                                             nullptr,
                                             nullptr,
                                             losses.data()},
                  row_threads(shape)));
}

}  // namespace egg

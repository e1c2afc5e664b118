// The GRU language model of the EGGROLL paper.
#pragma once

#include <cstddef>
#include <string>

#include "egg/models/layers.hpp"
#include "egg/models/ngrams.hpp"

namespace egg::detail::inline EGG_TARGET {

struct gru_model {
  static constexpr const char* name = "gru";

  template <class Visit, class... Options>
  static void for_each_option(Visit visit, Options&... all) {
    visit("forget-bias", "GRU: initial value of the forget gate's bias", all.forget_bias...);
    visit("forget-deviation", "GRU: standard deviation of the forget gate's initial weights",
          all.forget_deviation...);
    visit("input-deviation",
          "GRU: standard deviation of the candidate's initial weights on the input",
          all.input_deviation...);
    visit("state-deviation",
          "GRU: standard deviation of the candidate's initial weights on the state",
          all.state_deviation...);
    visit("forget-scale", "GRU: multiplies sigma and lr for the forget gate", all.forget_scale...);
  }

  static void require_valid(const model_options& options) {
    require_in_range("forget-bias", options.forget_bias, 0, int8_limit);
    require_in_range("forget-deviation", options.forget_deviation, 0.0, 127.0);
    require_in_range("input-deviation", options.input_deviation, 0.0, 127.0);
    require_in_range("state-deviation", options.state_deviation, 0.0, 127.0);
    require_in_range("forget-scale", options.forget_scale, 1.0 / 16, 16.0);
  }

  static tensor forward(graph& g) {
    tensor x = embedding_layer(g, "embedding", g.context().rows())(g.tokens());
    for (std::size_t i = 0; i < g.options().layers; ++i) {
      const std::string layer = "layers." + std::to_string(i) + ".";
      x = x + recurrence(g, x, layer + "gru.");
      x = with_mlp(g, x, layer + "mlp.");
      g.label(layer + "output");
    }
    return head(with_ngrams(x));
  }

 private:
  static tensor recurrence(graph& g, const tensor& x, const std::string& prefix) {
    const model_options& options = g.options();
    const std::size_t width = options.width;
    const linear_options of_gate{.deviation = options.forget_deviation,
                                 .speed = options.forget_scale};
    const norm_layer norm(g, prefix);
    const linear_layer w_f(g, prefix + "forget_input", width, width, of_gate);
    linear_layer u_f(g, prefix + "forget_state", width, width, of_gate);
    u_f.bias = add_vector(g, prefix + "forget_bias", width, options.forget_bias);
    const linear_layer w_h(g, prefix + "candidate_input", width, width,
                           {.deviation = options.input_deviation});
    linear_layer u_h(g, prefix + "candidate_state", width, width,
                     {.deviation = options.state_deviation});
    u_h.bias = add_vector(g, prefix + "candidate_bias", width, 0);

    // These come before the state is read, so that they can take many positions at once.
    const tensor n = norm(x);
    const tensor f_of_input = w_f(n);
    const tensor c_of_input = w_h(n);

    const tensor h = g.state();
    const tensor f = u_f(h, {.plus = f_of_input});
    const tensor c = u_h(elementwise<gru_gate_op>(f, h), {.plus = c_of_input});
    g.update(h, elementwise<gru_blend_op>(f, c, h));
    g.label(prefix + "state");
    return h;
  }

  static tensor with_mlp(graph& g, const tensor& x, const std::string& prefix) {
    const std::size_t width = g.options().width;
    const norm_layer norm(g, prefix);
    const linear_layer up(g, prefix + "up", mlp_ratio * width, width);
    const linear_layer down(g, prefix + "down", width, mlp_ratio * width);

    const tensor hidden = up(norm(x), {.function = g.options().mlp_activation});
    g.label(prefix + "hidden");
    return down(hidden, {.plus = x});
  }
};

}  // namespace egg::detail::inline EGG_TARGET

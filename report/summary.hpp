// The ratios that a run is judged by.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "report/benchmark_run.hpp"
#include "report/document.hpp"
#include "report/figures.hpp"
#include "report/numbers.hpp"

namespace egg::report {

/// A line for each figure, and a column for each of egg's implementations.
class summary_table {
 public:
  explicit summary_table(const benchmark_run& run) : run_(&run) {
    for (const implementation& each : run.implementations) {
      if (!each.peer) columns_.push_back(each.name);
    }
    add_products();
    add_lowest_product();
    add_perturbation();
    add_steps();
    add_transformer();
    add_dispatch();
    add_scaling();
    add_gpu();
  }

  /// Without the columns that no line fills.
  [[nodiscard]] table finish() const {
    table result{.header = {"ratio"}};
    for (const line& each : lines_) result.rows.push_back({{each.label}});
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      const auto is_blank = [&](const line& each) { return each.cells[column].text.empty(); };
      if (std::ranges::all_of(lines_, is_blank)) continue;
      result.header.push_back(columns_[column]);
      for (std::size_t row = 0; row < lines_.size(); ++row) {
        result.rows[row].push_back(lines_[row].cells[column]);
      }
    }
    return result;
  }

 private:
  struct line {
    std::string label;
    std::vector<cell> cells{};
  };

  void keep_unless_blank(line added) {
    const auto is_blank = [](const cell& each) { return each.text.empty(); };
    if (!std::ranges::all_of(added.cells, is_blank)) lines_.push_back(std::move(added));
  }

  void add(std::string label, const std::function<figure(const std::string&)>& ratio_of) {
    line added{std::move(label)};
    for (const std::string& name : columns_) {
      const figure ratio = ratio_of(name);
      added.cells.push_back({ratio ? format_ratio(*ratio) : ""});
    }
    keep_unless_blank(std::move(added));
  }

  void add_products() {
    for (const std::string& inputs : kinds_of_inputs(*run_, "gemm")) {
      for (const bool exact : {false, true}) {
        add((exact ? "gemm / fastest exact peer, " : "gemm / fastest peer, ") + inputs,
            [&](const std::string& name) {
              return model_mean(inputs, [&](const workload& work) {
                return run_->over_best_peer(work, name, exact);
              });
            });
      }
    }
  }

  void add_lowest_product() {
    line ratios{"gemm / fastest exact peer, lowest"};
    line shapes{"shape of the lowest"};
    line inputs{"inputs of the lowest"};
    for (const std::string& name : columns_) {
      figure lowest;
      workload where;
      for (const workload& work : run_->workloads) {
        if (work.kernel != "gemm" || work.threads != 1) continue;
        const figure ratio = run_->over_best_peer(work, name, true);
        if (!ratio || (lowest && *lowest <= *ratio)) continue;
        lowest = ratio;
        where = work;
      }
      ratios.cells.push_back({lowest ? format_ratio(*lowest) : ""});
      shapes.cells.push_back({where.shape});
      inputs.cells.push_back({where.inputs});
    }
    for (const line& each : {ratios, shapes, inputs}) keep_unless_blank(each);
  }

  void add_perturbation() {
    for (const std::string& inputs : kinds_of_inputs(*run_, "gemm-perturbed")) {
      add("gemm-perturbed / gemm-requantize, " + inputs, [&](const std::string& name) {
        return model_mean(inputs, [&](const workload& work) {
          return speed_ratio(run_->timed({"gemm-perturbed", work.shape, inputs}, name),
                             run_->timed({"gemm-requantize", work.shape, inputs}, name));
        });
      });
    }
  }

  void add_steps() {
    std::vector<workload> steps = run_->workloads;
    std::erase_if(steps,
                  [](const workload& work) { return work.kernel != "step" || work.threads != 1; });
    for (const workload& step : steps) {
      add("step / oneDNN's products, " + step.shape + ", " + step.inputs,
          [&](const std::string& name) {
            return speed_ratio(run_->timed(step, name), run_->fastest_peer(step, name, "onednn"));
          });
    }
    // By member-tokens, since a step has multiply-adds that inference lacks.
    for (const workload& step : steps) {
      add("step / inference, " + step.shape + ", " + step.inputs,
          [&](const std::string& name) -> figure {
            const measurement* own = run_->timed(step, name);
            const measurement* other = run_->timed({"inference", step.shape, step.inputs}, name);
            if (own == nullptr || other == nullptr || other->items == 0) return std::nullopt;
            return own->item_rate() / other->item_rate();
          });
    }
  }

  void add_transformer() {
    add("step d-eggs / step paper, in multiplies", [&](const std::string& name) {
      return speed_ratio(run_->timed({"step", "d-eggs", "fresh"}, name),
                         run_->timed({"step", "paper", "fresh"}, name));
    });
    for (const workload& work : run_->workloads) {
      if (work.kernel != "attention") continue;
      add("attention / reference, " + work.shape, [&](const std::string& name) {
        return speed_ratio(run_->timed(work, name), run_->timed(work, "reference"));
      });
      add("attention / oneDNN, " + work.shape, [&](const std::string& name) {
        return speed_ratio(run_->timed(work, name), run_->fastest_peer(work, name, "onednn"));
      });
    }
  }

  void add_dispatch() {
    const auto native = run_->context.find("native");
    if (native == run_->context.end()) return;
    const auto over_native = [&](const workload& work) {
      return speed_ratio(run_->timed(work, native->second), run_->timed(work, "native"));
    };
    add("dispatched / native, gemm, typical", [&](const std::string& name) {
      return name == native->second ? model_mean("typical", over_native) : std::nullopt;
    });
    add("dispatched / native, step, paper, fresh", [&](const std::string& name) {
      return name == native->second ? over_native({"step", "paper", "fresh"}) : std::nullopt;
    });
  }

  void add_scaling() {
    for (const std::string& inputs : kinds_of_inputs(*run_, "step")) {
      add("time of step pairs-x10 / pairs, " + inputs, [&](const std::string& name) -> figure {
        const measurement* large = run_->timed({"step", "pairs-x10", inputs}, name);
        const measurement* small = run_->timed({"step", "pairs", inputs}, name);
        if (large == nullptr || small == nullptr) return std::nullopt;
        return large->seconds / small->seconds;
      });
    }
  }

  void add_gpu() {
    for (const workload& work : run_->workloads) {
      for (const std::string peer : {"cublaslt", "cublaslt-int8"}) {
        if (work.kernel != "gpu-perturbed") continue;
        add("GPU perturbed product / " + peer + ", " + work.shape, [&](const std::string& name) {
          return speed_ratio(run_->timed(work, name), run_->timed(work, peer));
        });
      }
      if (work.kernel != "gpu-step") continue;
      line rates{"GPU member-tokens a second, " + work.shape};
      for (const std::string& name : columns_) {
        const measurement* step = run_->timed(work, name);
        rates.cells.push_back({step != nullptr ? format_scaled(step->item_rate()) : ""});
      }
      keep_unless_blank(std::move(rates));
    }
  }

  const benchmark_run* run_;
  std::vector<std::string> columns_;
  std::vector<line> lines_;
};

inline section summary_section(const benchmark_run& run) {
  table ratios = summary_table(run).finish();
  if (ratios.rows.empty()) return {};
  const std::string peers = run.processes > 1
                                ? "Each back end's peers are held to its instructions."
                                : "Peers use the widest instructions that the run allows.";
  return {
      .title = "Summary",
      .paragraphs = {"Ratios of speed on one thread. Products are geometric means over the "
                     "four model shapes. An exact peer has no wrong output anywhere in the run. " +
                     peers},
      .tables = {std::move(ratios)},
      .in_summary = true};
}

}  // namespace egg::report

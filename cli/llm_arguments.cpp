// The arguments of `egg llm`, and of `egg gpt2`, which has GPT-2 as its default.

#include <CLI/CLI.hpp>
#include <string>

#include "cli/arguments.hpp"
#include "cli/llm_requests.hpp"

namespace egg::cli {
namespace {

void add_model(CLI::App& app, llm_request& request) {
  const bool is_gpt2 = app.get_name().starts_with("egg gpt2");
  if (is_gpt2) request.model = "gpt2";
  app.add_option("--model", request.model,
                 "A folder, or a name under ./models or in the Hugging Face cache")
      ->type_name("DIR")
      ->capture_default_str()
      ->required(!is_gpt2);
  if (!is_gpt2) app.footer(app.get_footer() + " --model HuggingFaceTB/SmolLM2-135M-Instruct");
  add_json(app, request.json);
}

void add_running(CLI::App& app, llm_request& request) {
  add_model(app, request);
  add_count(app, "--threads", request.threads, "By default, as many as the CPU limits allow")
      ->envname("GPT2_MATMUL_THREADS");
  add_count(app, "--batch", request.batch, "Tokens read at once; it changes no result")
      ->capture_default_str();
}

void add_one_variant(CLI::App& app, llm_request& request) {
  add_running(app, request);
  const auto set = [&request](const std::string& name) { request.is_float32 = name == "float32"; };
  app.add_option_function<std::string>("--precision", set, "Of the matrix products")
      ->check(CLI::IsMember({"int8", "float32"}))
      ->default_str("int8");
  app.add_option("--backend", request.backend_name, "auto, or a CPU's from `egg info`")
      ->envname("EGG_BACKEND")
      ->type_name("NAME");
}

void describe(CLI::App& app, generate_request& request) {
  add_one_variant(app, request);
  add_sampling(app, request.sampling, request.raw, "Tokens to add, unless the text ends first", 0);
}

void describe(CLI::App& app, perplexity_request& request) {
  app.add_option("PATH", request.paths, "Files, folders or -")->required();
  add_one_variant(app, request);
  add_count(app, "--max-tokens", request.max_tokens, "Score only the first N");
}

void describe(CLI::App& app, tokenize_request& request) {
  app.add_option("PATH", request.paths, "Files, folders or -")->required();
  add_model(app, request);
  app.add_option("--out", request.out, "Write input.bin and decoding.bin there, for `egg train`")
      ->type_name("DIR");
  app.add_flag("--force", request.force, "Replace those files");
}

void describe(CLI::App& app, compare_request& request) {
  add_running(app, request);
  app.add_option("--prompt", request.prompt, "By default, 128 tokens of a sentence repeated");
  add_count(app, "--prompt-tokens", request.prompt_tokens, "Repeat or cut the prompt to N tokens");
  add_count(app, "--length", request.length, "Tokens to decode")->capture_default_str();
  add_count(app, "--sequences", request.sequences,
            "Also decode N at once, and N perturbed members, on the first back end");
  add_count(app, "--runs", request.runs, "Timed runs of each")->capture_default_str();
  app.add_option("--backend", request.backends, "Only these; the first runs the baseline")
      ->delimiter(',')
      ->type_name("NAME");
  app.add_option("--out", request.out, "Write the JSON, which `egg report` reads")
      ->type_name("FILE");
  app.add_flag("--force", request.force, "Replace that file");
}

constexpr command llm_commands[] = {
    {"generate", "Continue a prompt", parse_and_run<generate_request, describe>,
     "--prompt \"Once upon\""},
    {"perplexity", "Score a text", parse_and_run<perplexity_request, describe>,
     "book.txt --max-tokens 10000"},
    {"tokenize", "Turn a text into token ids", parse_and_run<tokenize_request, describe>,
     "book.txt --out tokens"},
    {"compare", "Time the float32 baseline and every int8 variant",
     parse_and_run<compare_request, describe>, "--out run.json"},
};

}  // namespace

int run_llm(CLI::App& overview, int argc, char** argv) {
  return dispatch(overview, llm_commands, argc, argv);
}

}  // namespace egg::cli

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>

#include "commands.h"
#include "mortar/mortar.hpp"

namespace mortar::tools {
namespace {

// Always decimal, where CLI11 would read 010 as eight.
void add_count(CLI::App& command, const std::string& flag, int64_t& value, const char* help) {
  const auto read = [&value, flag](const std::string& text) {
    const char* end = text.data() + text.size();
    value = 0;
    if (std::from_chars(text.data(), end, value).ptr != end || value < 1 || value > 1 << 24) {
      throw UsageError(flag + " must be from 1 to 2^24, got \"" + text + "\"");
    }
  };
  command.add_option_function<std::string>(flag, read, help)->type_name("N");
}

void describe(CLI::App& app, Options& options) {
  app.set_help_flag();
  app.set_help_all_flag("-h,--help", "print this help");
  app.set_version_flag("--version", std::string("mortar ") + mortar_version(), "print the version");
  app.option_defaults()->take_last();
  app.allow_extras()->require_subcommand(0, 1);
  app.add_subcommand("info", "the version, devices, instruction sets and threads");

  CLI::App& check =
      *app.add_subcommand("check", "the conformance suite, on every device and instruction set");
  CLI::App& bench =
      *app.add_subcommand("bench", "time, GB/s, and the ratio to a copy of the same bytes");
  for (CLI::App* command : {&check, &bench}) {
    command->add_option("--device", options.device, "on this device only");
    command->add_option("--isa", options.isa, "on this instruction set only");
  }
  check.add_option("--only", options.only, "only the checks with TEXT in their name");
  add_count(check, "--seed", options.seed, "draw other inputs");

  bench.add_option("--op", options.op, "this operation only");
  bench.add_option("--dtype", options.dtype, "f32, f16 or bf16 only");
  add_count(bench, "--threads", options.threads, "instead of one thread and all");
  add_count(bench, "--tokens", options.tokens, "instead of 8192");
  add_count(bench, "--width", options.width, "instead of 4096");
  bench.add_flag("--layer", options.layer,
                 "the steps of one Qwen3-8B layer instead, on 512 tokens of bf16");
  bench.add_flag("--json", options.json, "print JSON");

  CLI::App& rope =
      *app.add_subcommand("rope", "how a model's RoPE settings were read, and the frequencies");
  rope.add_option("config", options.config, "a config.json, or its folder");
  rope.add_option("--layer-type", options.layer_type,
                  "for this type of layer, or \"vision\" for the vision tower");
  add_count(rope, "--seq-len", options.seq_len,
            "the largest position + 1, for dynamic scaling and LongRoPE");
  rope.add_option("--pairing", options.pairing, pairings() + ", instead of the model's");
}

// CLI11 takes the words last first, and would not read "--only=" as an empty value.
std::vector<std::string> words_of(int argc, char** argv) {
  std::vector<std::string> words;
  for (int i = argc - 1; i > 0; --i) {
    const std::string word = argv[i];
    const bool is_empty_flag = word.starts_with("--") && word.find('=') == word.size() - 1;
    if (is_empty_flag) words.emplace_back();
    words.push_back(word.substr(0, word.size() - is_empty_flag));
  }
  return words;
}

int dispatch(std::vector<std::string> words) {
  Options options;
  CLI::App app("Checks and times Mortar on this machine.", "mortar");
  describe(app, options);
  try {
    app.parse(words);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ArgumentMismatch& error) {
    throw UsageError(std::string("a flag needs a value: ") + error.what());
  }
  if (app.remaining_size() > 0) throw UsageError("there is no command " + app.remaining()[0]);
  if (app.get_subcommands().empty()) {
    std::fputs(app.help("", CLI::AppFormatMode::All).c_str(), stderr);
    return 2;
  }
  const CLI::App& command = *app.get_subcommands()[0];
  const std::string& name = command.get_name();
  if (command.remaining_size() > 0)
    throw UsageError(name + " does not take " + command.remaining()[0]);
  if (name == "check") return check(options);
  if (name == "bench") return bench(options);
  return name == "rope" ? rope(options) : info();
}

}  // namespace
}  // namespace mortar::tools

int main(int argc, char** argv) {
  try {
    const int status = mortar::tools::dispatch(mortar::tools::words_of(argc, argv));
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::perror("mortar: the output could not be written");
  } catch (const mortar::tools::UsageError& error) {
    std::fprintf(stderr, "mortar: %s\nSee mortar --help.\n", error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    std::fputs("mortar: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mortar: %s\n", error.what());
  }
  return 1;
}

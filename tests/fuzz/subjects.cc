#include "subjects.h"

#include <cinttypes>
#include <string_view>
#include <vector>

#include "choices.h"

namespace mortar::fuzz {
namespace {

Subject open(const char* device, const char* isa) {
  const mortar_context_options options{
      .size = sizeof(options), .device = device, .isa = isa, .threads = 1, .host_tensors = 1};
  const std::string_view kind = device != nullptr ? device : "cpu";
  Subject subject{.is_gpu = kind != "cpu" && kind != "reference"};
  mortar_error error{};
  if (mortar_context_create(&options, &subject.context, &error) == MORTAR_OK) return subject;
  std::fprintf(stderr, "There is nothing to fuzz: %s\n", error.message);
  std::_Exit(2);  // libFuzzer would blame the input for any other exit
}

std::vector<Subject> open_all() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing sets one
  const char* device = std::getenv("MORTAR_FUZZ_DEVICE");
  const char* isa = std::getenv("MORTAR_FUZZ_ISA");
  // NOLINTEND(concurrency-mt-unsafe)
  if (device != nullptr || isa != nullptr) return {open(device, isa)};
  std::vector<Subject> all;
  for (int32_t i = 0; mortar_isa_name(i) != nullptr; ++i)
    all.push_back(open("cpu", mortar_isa_name(i)));
  all.push_back(open("reference", nullptr));
  return all;
}

void print_counts() {
  for (const Subject& subject : subjects()) {
    mortar_context_options settled{sizeof(settled)};
    mortar_context_describe(subject.context, &settled, nullptr);
    std::printf("%s/%s: %" PRId64 " calls, %" PRId64 " accepted, %" PRId64 " wrote an output\n",
                settled.device, settled.isa, subject.calls, subject.accepted, subject.wrote);
  }
  std::fflush(stdout);
}

}  // namespace

std::span<Subject> subjects() {
  static auto& all = *new std::vector(open_all());
  [[maybe_unused]] static const int registered = std::atexit(print_counts);
  return all;
}

}  // namespace mortar::fuzz

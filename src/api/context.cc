// Devices and contexts. Only this file and vulkan.cc name a back end.
#include "api/context.h"

#include <charconv>
#include <cinttypes>
#include <cstdlib>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "api/create.h"
#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/reference/backend.h"
#include "backends/vulkan/backend.h"
#include "core/cpu_count.h"

namespace mortar::api {
namespace {

constexpr int64_t kMaxThreads = 1024;

// Null where the variable is unset or empty.
const char* environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): Mortar never sets one
  return value != nullptr && *value != '\0' ? value : nullptr;
}

bool refuse_name(ops::Checker& check, const char* argument, const char* (*name_at)(int32_t),
                 const char* given) {
  std::string names = name_at(0);
  for (int32_t i = 1; name_at(i) != nullptr; ++i) names.append(", ").append(name_at(i));
  return check.fail(Status::unsupported, "%s must be one that works here (%s), got \"%.100s\"",
                    argument, names.c_str(), given);
}

bool open_cpu(ops::Checker& check, const mortar_context_options& options, mortar_context& context) {
  const char* isa = options.isa != nullptr ? options.isa : environment("MORTAR_ISA");
  context.backend = cpu::make_backend(isa != nullptr ? isa : cpu::isa_name(0));
  return context.backend != nullptr ||
         refuse_name(check, options.isa != nullptr ? "isa" : "MORTAR_ISA", cpu::isa_name, isa);
}

struct GpuKind {
  std::string_view name;
  int (*count)();  // loads the driver
  bool (*can_run)(int ordinal);
  core::Outcome (*open)(int ordinal, std::unique_ptr<core::Backend>& backend);
};

constexpr GpuKind kGpuKinds[] = {
    {"cuda", cuda::device_count, cuda::can_run, cuda::make_backend},
    {"vulkan", vulkan::device_count, [](int) { return true; }, vulkan::make_backend}};
constexpr const char* kHostDevices[] = {"cpu", "reference"};

const std::vector<std::string>& gpu_names() {
  // Never destroyed, since a host's threads may outlive its main().
  static const auto& names = *new std::vector([] {
    std::vector<std::string> all;
    for (const GpuKind& kind : kGpuKinds) {
      for (int ordinal = 0, count = kind.count(); ordinal < count; ++ordinal) {
        if (!kind.can_run(ordinal)) continue;
        all.push_back(std::string(kind.name) + (ordinal > 0 ? ":" + std::to_string(ordinal) : ""));
      }
    }
    return all;
  }());
  return names;
}

// The name is a kind, with or without a colon and a number.
bool open_gpu(ops::Checker& check, const char* given, mortar_context& context) {
  const std::string_view name = given;
  const size_t colon = name.find(':');
  const GpuKind* kind = std::ranges::find(kGpuKinds, name.substr(0, colon), &GpuKind::name);
  const std::string_view digits = colon != std::string_view::npos ? name.substr(colon + 1) : "0";
  uint16_t ordinal = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), ordinal);
  const bool named = kind != std::end(kGpuKinds) && problem == std::errc() && end == digits.end();
  // Where there is none of the kind, opening the first says why.
  if (!named || (ordinal >= kind->count() && kind->count() > 0)) {
    return refuse_name(check, "device", mortar_device_name, given);
  }
  return check.went_well(kind->open(ordinal, context.backend));
}

bool open_backend(ops::Checker& check, const mortar_context_options& options,
                  mortar_context& context) {
  if (context.device == "cpu") return open_cpu(check, options, context);
  if (context.device != "reference") return open_gpu(check, options.device, context);
  context.backend = reference::make_backend();
  return true;
}

bool choose_threads(ops::Checker& check, int64_t& threads) {
  if (threads != 0) {
    return (threads > 0 && threads <= kMaxThreads) ||
           check.fail(Status::out_of_range, "threads must be from 1 to %" PRId64 ", got %" PRId64,
                      kMaxThreads, threads);
  }
  const char* text = environment("MORTAR_NUM_THREADS");
  if (text == nullptr) {
    threads = std::min(core::usable_cores(), kMaxThreads);
    return true;
  }
  const std::string_view digits = text;
  const bool parsed = std::from_chars(digits.begin(), digits.end(), threads).ptr == digits.end();
  return (parsed && threads > 0 && threads <= kMaxThreads) ||
         check.fail(Status::out_of_range,
                    "MORTAR_NUM_THREADS must be from 1 to %" PRId64 ", got \"%.100s\"", kMaxThreads,
                    text);
}

bool open(ops::Checker& check, const mortar_context_options& options, mortar_context& context) {
  context.device = options.device != nullptr ? options.device : "cpu";
  int64_t threads = options.threads;
  if (!check.option("host_tensors", options.host_tensors, 1) || !choose_threads(check, threads) ||
      !open_backend(check, options, context)) {
    return false;
  }
  context.gpu = context.backend->gpu();
  context.host_tensors = options.host_tensors != 0;
  context.pool = std::make_unique<core::Pool>(context.gpu != nullptr ? 1 : threads);
  return true;
}

}  // namespace
}  // namespace mortar::api

using namespace mortar;

const char* mortar_version() { return MORTAR_VERSION; }

const char* mortar_status_name(mortar_status status) {
  constexpr const char* kNames[] = {"ok",           "invalid_argument", "invalid_shape",
                                    "empty_row",    "overflow",         "unsupported_dtype",
                                    "overlap",      "out_of_range",     "unsupported",
                                    "device_error", "out_of_memory"};
  return status >= 0 && status < std::ssize(kNames) ? kNames[status] : "unknown";
}

const char* mortar_device_name(int32_t index) {
  if (index < 0) return nullptr;
  if (index < std::ssize(api::kHostDevices)) return api::kHostDevices[index];
  const size_t gpu = index - std::size(api::kHostDevices);
  return gpu < api::gpu_names().size() ? api::gpu_names()[gpu].c_str() : nullptr;
}

const char* mortar_isa_name(int32_t index) { return cpu::isa_name(index); }

mortar_status mortar_context_create(const mortar_context_options* options, mortar_context** context,
                                    mortar_error* error) {
  const mortar_context_options defaults{sizeof(defaults)};
  return api::create("context", options != nullptr ? options : &defaults, context, error,
                     api::open);
}

void mortar_context_destroy(mortar_context* context) { delete context; }

mortar_status mortar_context_describe(const mortar_context* context,
                                      mortar_context_options* options, mortar_error* error) {
  ops::Checker check("context", error);
  if (check.given("context", context)) {
    check.write("options", options,
                {.device = context->device.c_str(),
                 .isa = context->backend->isa(),
                 .threads = context->pool->threads(),
                 .host_tensors = context->host_tensors ? 1 : 0});
  }
  return check.status();
}

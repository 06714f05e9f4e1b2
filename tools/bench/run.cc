#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <map>

#include "bench/workloads.h"
#include "commands.h"
#include "core/pool.h"
#include "core/schedule.h"
#include "progress.h"

namespace mortar::tools {
namespace {

// The yardstick: a memcpy that reads half of `bytes` and writes the other half.
class Copy {
 public:
  void reserve(int64_t bytes) {
    if (from_.bytes() >= bytes / 2) return;
    from_ = Array(DType::uint8, {bytes / 2});
    to_ = Array(DType::uint8, {bytes / 2});
  }

  // One call per thread, since memcpy picks its fastest method for large sizes.
  void run(int64_t bytes, core::Pool& pool) const {
    const core::Schedule schedule{core::Pool::parallel_for, &pool, pool.threads()};
    core::for_each_chunk(schedule, bytes / 2, 2, [&](int64_t begin, int64_t end) {
      std::memcpy(to_.address(begin), from_.address(begin), end - begin);
    });
  }

 private:
  Array from_;
  Array to_;
};

struct Timing {
  double seconds;
  double copy_seconds;
  double ratio;
};

template <class Work>
double seconds_per_call(int64_t calls, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) work();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / static_cast<double>(calls);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The two take turns, so that noise falls on both. Each figure is a median over the rounds.
template <class Work, class Yardstick>
Timing race(const Work& work, const Yardstick& yardstick) {
  constexpr double kLeastRound = 2e-3;
  constexpr double kBudget = 0.25;
  yardstick();
  const double once = seconds_per_call(1, work);
  const auto calls = static_cast<int64_t>(std::clamp(kLeastRound / once, 1.0, 1e4));
  const auto rounds = static_cast<int>(std::clamp(kBudget / once, 3.0, 21.0));
  std::vector<double> own;
  std::vector<double> other;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    other.push_back(seconds_per_call(calls, yardstick));
    own.push_back(seconds_per_call(calls, work));
    ratios.push_back(own.back() / other.back());
  }
  return {median(own), median(other), median(ratios)};
}

// Drawing is slow, so the tokens repeat.
Array activations(Random& random, DType dtype, int64_t tokens, const Workload& workload) {
  const int64_t drawn = std::min<int64_t>(tokens, 61);
  const Array some = bell_array(random, dtype, {1, drawn, workload.heads, workload.width});
  Array x(dtype, {1, tokens, workload.heads, workload.width});
  for (int64_t first = 0; first < tokens; first += drawn) {
    const int64_t count = std::min(drawn, tokens - first);
    x.slice(kTokenAxis, first, count).assign(some.slice(kTokenAxis, 0, count));
  }
  return x;
}

class Report {
 public:
  explicit Report(bool json) : json_(json) {
    if (json) return;
    std::printf("%-26s %-5s %-17s %-14s %7s %11s %7s %7s\n", "operation", "dtype", "shape",
                "device", "threads", "time (us)", "GB/s", "x copy");
  }

  void add(const Workload& workload, const Array& x, const Context& context, int64_t bytes,
           const Timing& timing) {
    const double rate = static_cast<double>(bytes) / timing.seconds / 1e9;
    const int64_t tokens = x.shape[kTokenAxis];
    if (json_) {
      std::printf(
          "%s\n {\"op\": \"%s\", \"dtype\": \"%s\", \"tokens\": %" PRId64 ", \"width\": %" PRId64
          ", \"device\": \"%s\", \"isa\": \"%s\", \"threads\": %" PRId64 ", \"bytes\": %" PRId64
          ", \"seconds\": %.4g, \"copy_seconds\": %.4g, \"gb_per_s\": %.4g, "
          "\"copy_ratio\": %.4g}",
          rows_++ == 0 ? "[" : ",", workload.name.c_str(), name_of(x.type()), tokens,
          workload.heads * workload.width, context.device(), context.isa(), context.threads(),
          bytes, timing.seconds, timing.copy_seconds, rate, timing.ratio);
      return;
    }
    const std::string heads = workload.heads > 1 ? std::to_string(workload.heads) + " x " : "";
    const std::string shape =
        std::to_string(tokens) + " x " + heads + std::to_string(workload.width);
    const std::string device = std::string(context.device()) + "/" + context.isa();
    std::printf("%-26s %-5s %-17s %-14s %7" PRId64 " %11.2f %7.1f %7.2f\n", workload.name.c_str(),
                name_of(x.type()), shape.c_str(), device.c_str(), context.threads(),
                timing.seconds * 1e6, rate, timing.ratio);
  }

  void finish() const {
    std::puts(json_ ? "\n]"
                    : "Every result agrees with the reference on its first and last 16 tokens.");
  }

 private:
  bool json_;
  int rows_ = 0;
};

std::vector<Workload> choose_workloads(const Options& options) {
  std::vector<Workload> workloads =
      options.layer ? qwen3_layer() : operations(options.width != 0 ? options.width : 4096);
  std::string names;
  for (const Workload& workload : workloads) names += " " + workload.name;
  std::erase_if(workloads, [&](const Workload& workload) {
    return !options.op.empty() && workload.name != options.op &&
           !workload.name.starts_with(options.op + ":");
  });
  if (workloads.empty()) throw UsageError("--op must be one of" + names + ", got " + options.op);
  return workloads;
}

std::vector<DType> choose_dtypes(const Options& options) {
  std::vector<DType> dtypes = {DType::f32, DType::f16, DType::bf16};
  const std::string wanted = options.dtype.empty() && options.layer ? "bf16" : options.dtype;
  std::erase_if(dtypes, [&](DType dtype) { return !wanted.empty() && wanted != name_of(dtype); });
  if (dtypes.empty()) throw UsageError("--dtype must be f32, f16 or bf16, got " + options.dtype);
  return dtypes;
}

// The reference is slow by design, so only the small layer includes it unasked.
std::vector<Context> choose_contexts(const Options& options) {
  std::vector<Context> contexts;
  for (const std::string& device :
       options.device.empty() ? devices() : std::vector{options.device}) {
    if (device == "reference" && options.device.empty() && !options.layer) continue;
    Context all({device.c_str(), or_null(options.isa), options.threads});
    if (options.threads == 0 && all.threads() > 1 && device == "cpu") {
      contexts.emplace_back(ContextOptions{device.c_str(), or_null(options.isa), 1});
    }
    contexts.push_back(std::move(all));
  }
  return contexts;
}

}  // namespace

int bench(const Options& options) {
  const std::vector<Workload> workloads = choose_workloads(options);
  const std::vector<DType> dtypes = choose_dtypes(options);
  const std::vector<Context> contexts = choose_contexts(options);
  const int64_t tokens = options.tokens != 0 ? options.tokens : (options.layer ? 512 : 8192);
  const Context reference({.device = "reference", .threads = 1});

  Random random(1);
  Copy copy;
  std::map<int64_t, core::Pool> pools;
  Report report(options.json);
  size_t step = 0;
  for (const Workload& workload : workloads) {
    for (const DType dtype : dtypes) {
      const Array x = activations(random, dtype, tokens, workload);
      const Problem problem = workload.make(random, x);
      const int64_t bytes = problem.bytes();
      copy.reserve(bytes);
      for (const Context& context : contexts) {
        const auto measure = [&] {
          const Progress progress(++step, workloads.size() * dtypes.size() * contexts.size(),
                                  workload.name);
          core::Pool& pool = pools.try_emplace(context.threads(), context.threads()).first->second;
          problem.run(context);
          verify(problem, reference);
          return race([&] { problem.run(context); }, [&] { copy.run(bytes, pool); });
        };
        report.add(workload, x, context, bytes, measure());
      }
    }
  }
  report.finish();
  return 0;
}

}  // namespace mortar::tools

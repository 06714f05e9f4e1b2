// mortar bench: each workload beside a copy, and beside its separate calls.
#include <algorithm>
#include <cstring>
#include <map>

#include "bench/race.h"
#include "bench/report.h"
#include "bench/verify.h"
#include "bench/workloads.h"
#include "commands.h"
#include "core/pool.h"
#include "core/schedule.h"
#include "problems/fusions.h"
#include "problems/gaps.h"
#include "problems/mirror.h"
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

// Those that Mortar has a call for, so the separate calls are not charged for filling a KV cache.
std::vector<Problem> separate_calls(const Problem& problem) {
  if (!problem.separate) return {};
  std::vector<Problem> steps = problem.separate(problem);
  std::erase_if(steps, [](const Problem& step) { return step.name == kScatter; });
  return steps;
}

void run_all(const std::vector<Problem>& calls, const Context& context) {
  for (const Problem& call : calls) call.run(context);
}

// On the GPU's own memory, against its own copy.
std::vector<Timing> race_on_gpu(const Problem& problem, std::vector<Problem> separate,
                                const Context& gpu, const Context& reference) {
  Mirror mirror(gpu);
  const Problem own = mirror.of(problem);
  own.run(gpu, {.prepare = true});
  own.run(gpu);
  mirror.download(problem.outputs);
  verify(problem, Context({.device = gpu.device(), .host_tensors = true}), reference);
  for (Problem& call : separate) {
    call = mirror.of(call);
    call.run(gpu, {.prepare = true});
  }
  const auto half = static_cast<size_t>(problem.bytes() / 2);
  const auto from = allocate(gpu, half);
  const auto to = allocate(gpu, half);
  return race(gpu, {[&] { own.run(gpu); },
                    [&] { copy(gpu, {Direction::on_device, from.get(), to.get(), half}); },
                    [&] { run_all(separate, gpu); }});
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

// The reference is slow by design, so it is timed only if asked for.
std::vector<Context> choose_contexts(const Options& options) {
  std::vector<Context> contexts;
  for (const std::string& device :
       options.device.empty() ? devices() : std::vector{options.device}) {
    if (device == "reference" && options.device.empty()) continue;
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
      const Array x = activations(random, dtype,
                                  std::max<int64_t>(tokens / workload.fewer_tokens, 1), workload);
      const Problem problem = workload.make(random, x);
      const int64_t bytes = problem.bytes();
      const std::vector<Problem> separate = separate_calls(problem);
      int64_t separate_bytes = 0;
      for (const Problem& call : separate) separate_bytes += call.bytes();
      for (const Context& context : contexts) {
        // A known gap is an error only if both the device and the operation were asked for.
        const bool insisted = !options.device.empty() && options.op == workload.name;
        if (is_known_gap(context, workload.name) && !insisted) continue;
        const auto measure = [&] {
          const Progress progress(++step, workloads.size() * dtypes.size() * contexts.size(),
                                  workload.name);
          if (is_gpu(context)) return race_on_gpu(problem, separate, context, reference);
          copy.reserve(bytes);
          core::Pool& pool = pools.try_emplace(context.threads(), context.threads()).first->second;
          problem.run(context);
          verify(problem, context, reference);
          return race(context, {[&] { problem.run(context); }, [&] { copy.run(bytes, pool); },
                                [&] { run_all(separate, context); }});
        };
        report.add({workload, x, context, bytes, separate_bytes, measure()});
      }
    }
  }
  report.finish();
  return 0;
}

}  // namespace mortar::tools

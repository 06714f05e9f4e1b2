#include "backends/cpu/backend.h"

#if defined(MORTAR_HAS_SVE)
#include <sys/auxv.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

struct Isa {
  const char* name;
  const Kernels& kernels;
  bool (*runs_here)();
};

bool always() { return true; }

// These cover what Highway lets the compiler use for each target. Asking Highway would mean linking
// its library, which Debian ships only as a shared one.
#if defined(__x86_64__)
[[maybe_unused]] bool has_avx2() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 &&
         (ecx & bit_F16C) != 0;
}

[[maybe_unused]] bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw");
}
#endif

constexpr Isa kIsas[] = {
#if defined(MORTAR_HAS_AVX512)
    {"avx512", kernels_avx512, has_avx512},
#endif
#if defined(MORTAR_HAS_AVX2)
    {"avx2", kernels_avx2, has_avx2},
#endif
#if defined(MORTAR_HAS_SVE)
    {"sve", kernels_sve, [] { return (getauxval(AT_HWCAP) & HWCAP_SVE) != 0; }},
#endif
#if defined(MORTAR_HAS_NEON)
    {"neon", kernels_neon, always},
#endif
    {"portable", kernels_portable, always},
};

constexpr core::Features kServed{core::Stages::up_to(core::Stage::rescale),
                                 core::DTypes::up_to(DType::fp4_e2m1),
                                 core::Schemes::up_to(Scheme::nvfp4_vllm)};

// The two views that hold most of a task's bytes.
auto largest_views(const core::RowTask& task) { return std::tie(task.x, task.out); }
auto largest_views(const core::SoftmaxTask& task) { return std::tie(task.x, task.out); }
auto largest_views(const core::CombineTask& task) { return std::tie(task.parts, task.out); }
auto largest_views(const core::DequantizeTask& task) { return std::tie(task.values, task.out); }
auto largest_views(const core::RescaleTask& task) { return std::tie(task.product, task.out); }
auto largest_views(const core::CacheTask& task) { return std::tie(task.k->source, task.k->cache); }
auto largest_views(const core::HeadTask& task) { return std::tie(task.x, task.out); }
auto largest_views(const core::QkvTask& task) { return largest_views(task.q); }
auto largest_views(const core::TablesTask& task) { return std::tie(task.cos, task.sin); }
auto largest_views(const core::NormGradientTask& task) { return std::tie(task.dy, task.x); }
auto largest_views(const core::AddGradientTask& task) { return std::tie(task.dy, task.x); }
auto largest_views(const core::ActivationGradientTask& task) { return std::tie(task.dy, task.x); }
auto largest_views(const core::SoftmaxGradientTask& task) { return std::tie(task.dy, task.y); }

// How many times as long a task takes as moving those bytes does, roughly.
int64_t effort_of(const core::RowTask& task) { return task.activation || task.gate ? 3 : 1; }
int64_t effort_of(const core::SoftmaxTask&) { return 3; }
int64_t effort_of(const core::ActivationGradientTask&) { return 4; }
int64_t effort_of(const auto&) { return 1; }

// A token's heads stay on one thread to share its angles, unless there are plenty to go round.
int64_t rows_together(const core::HeadTask& task) { return task.heads() < 512 ? task.heads() : 1; }
int64_t rows_together(const auto&) { return 1; }

class Cpu final : public core::Backend {
 public:
  explicit Cpu(const Isa& isa) : Backend(kServed), isa_(isa) {}

  const char* isa() const override { return isa_.name; }

  void run(core::Task task, const core::Schedule& schedule) const override {
    std::visit([&](const auto* one) { share(*one, schedule); }, task);
  }
  int64_t workspace_bytes(const core::ColumnSums& sums) const override {
    return ColumnSummer(sums).workspace_bytes();
  }

 private:
  template <class Task>
  void share(const Task& task, const core::Schedule& schedule) const {
    if constexpr (requires { task.sums; }) {
      const auto add_rows = [&](int64_t begin, int64_t end, PartialSums partial) {
        cpu::run(isa_.kernels, task, begin, end, partial);
      };
      if (task.sums) return ColumnSummer(task.sums).run(isa_.kernels, schedule, add_rows);
    }
    if constexpr (!std::is_same_v<Task, core::TableGradientTask>) {  // which is only sums
      const auto [first, second] = largest_views(task);
      const int64_t rows = rows_together(task);
      const int64_t bytes = std::min(rows * task.grid.columns.count, core::kMinChunkBytes) *
                            (size_of(first.dtype) + size_of(second.dtype)) * effort_of(task);
      core::for_each_chunk(schedule, task.grid.rows.count / rows, bytes,
                           [&](int64_t begin, int64_t end) {
                             cpu::run(isa_.kernels, task, begin * rows, end * rows);
                           });
    }
  }

  const Isa& isa_;
};

}  // namespace

const char* isa_name(int32_t index) {
  for (const Isa& isa : kIsas) {
    if (isa.runs_here() && index-- == 0) return isa.name;
  }
  return nullptr;
}

std::unique_ptr<core::Backend> make_backend(std::string_view name) {
  for (const Isa& isa : kIsas) {
    if (name == isa.name && isa.runs_here()) return std::make_unique<Cpu>(isa);
  }
  return nullptr;
}

}  // namespace mortar::cpu

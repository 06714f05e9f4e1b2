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

class Cpu final : public core::Backend {
 public:
  explicit Cpu(const Isa& isa) : isa_(isa) {}

  const char* isa() const override { return isa_.name; }

  void run(const core::RowTask& task, const core::Schedule& schedule) const override {
    share(task, schedule, task.x, task.out);
  }
  void run(const core::CombineTask& task, const core::Schedule& schedule) const override {
    share(task, schedule, task.parts, task.out);
  }
  void run(const core::DequantizeTask& task, const core::Schedule& schedule) const override {
    share(task, schedule, task.values, task.out);
  }
  void run(const core::HeadTask& task, const core::Schedule& schedule) const override {
    // A token's heads stay together to share its angles, unless there are plenty to go round.
    constexpr int64_t kPlentyOfHeads = 512;
    share(task, schedule, task.x, task.out, task.heads() < kPlentyOfHeads ? task.heads() : 1);
  }
  void run(const core::QkvTask& task, const core::Schedule& schedule) const override {
    share(task, schedule, task.q.x, task.q.out);
  }
  void run(const core::TablesTask& task, const core::Schedule& schedule) const override {
    share(task, schedule, task.cos, task.sin);
  }
  void run(const core::NormGradientTask& task, const core::Schedule& schedule) const override {
    task.sums ? sum_columns(task, schedule) : share(task, schedule, task.dy, task.x);
  }
  void run(const core::TableGradientTask& task, const core::Schedule& schedule) const override {
    sum_columns(task, schedule);
  }
  int64_t workspace_bytes(const core::ColumnSums& sums) const override {
    return ColumnSummer(sums).workspace_bytes();
  }

 private:
  template <class Task>
  void sum_columns(const Task& task, const core::Schedule& schedule) const {
    ColumnSummer(task.sums).run(isa_.kernels, schedule,
                                [&](int64_t begin, int64_t end, PartialSums partial) {
                                  cpu::run(isa_.kernels, task, begin, end, partial);
                                });
  }

  // Shares out items of `item_rows` rows, weighed by the two views that hold most of the bytes.
  template <class Task>
  void share(const Task& task, const core::Schedule& schedule, const core::View& first,
             const core::View& second, int64_t item_rows = 1) const {
    const int64_t row_bytes =
        task.grid.columns.count * (size_of(first.dtype) + size_of(second.dtype));
    core::for_each_chunk(schedule, task.grid.rows.count / item_rows, item_rows * row_bytes,
                         [&](int64_t begin, int64_t end) {
                           cpu::run(isa_.kernels, task, begin * item_rows, end * item_rows);
                         });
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

// The host's side, built by the system's compiler with none of Huawei's headers.
#include <cstdio>

#include "ascend/lower.h"
#include "exported.h"

namespace {

mortar_status status_of(mortar_error* error, const auto& action) {
  try {
    action();
    return MORTAR_OK;
  } catch (const mortar::Error& refusal) {
    std::snprintf(error->message, sizeof(error->message), "%s", refusal.what());
    return static_cast<mortar_status>(refusal.status());
  }
}

mortar_status lower(AnyTask* task, mortar_error* error, const auto&... args) {
  return status_of(error, [&] { *task = mortar::ascend::lower(args...); });
}

}  // namespace

EXPORTED int task_bytes() { return sizeof(AnyTask); }

EXPORTED int lower_norm(const mortar_norm_args* args, AnyTask* task, mortar_error* error) {
  return lower(task, error, *args);
}

EXPORTED int lower_quantize(const mortar_quantize_args* args, AnyTask* task, mortar_error* error) {
  return lower(task, error, *args);
}

EXPORTED int lower_apply_rope(const mortar_apply_rope_args* args, AnyTask* task,
                              mortar_error* error) {
  return lower(task, error, *args);
}

EXPORTED int lower_rope_rotate(const mortar_rope_rotate_args* args,
                               const mortar_tensor* frequencies, AnyTask* task,
                               mortar_error* error) {
  return lower(task, error, *args, *frequencies);
}

// As code would that was written before the struct had a residual.
EXPORTED int check_norm_up_to_stats(const mortar_norm_args* args, mortar_error* error) {
  return status_of(error, [&] {
    mortar::ascend::Checker("rms_norm", mortar_norm, *args).ends_at(*args, args->stats);
  });
}

// Returns the table's size, and writes it unless `out` is null.
EXPORTED int frequency_table(const mortar_rope* rope, float* out) {
  const std::vector<float> table = mortar::ascend::frequency_table(rope);
  if (out != nullptr) std::ranges::copy(table, out);
  return static_cast<int>(table.size());
}

// Hands the kernels to ExecuTorch, counts their calls, and turns their refusals into its errors.
#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/log.h>
#include <executorch/runtime/platform/runtime.h>

#include <array>
#include <atomic>
#include <cstring>
#include <forward_list>
#include <tuple>
#include <utility>

#include "kernels.h"
#include "keys.h"
#include "mortar/executorch.h"
#include "threads.h"

namespace mortar::et {
namespace {

namespace runtime = executorch::runtime;

struct Operator {
  const char* name;
  void (*run)(const Arguments&);
  std::vector<Key> (*keys)() = nullptr;  // without any, it gets every call
};

constexpr Operator kOperators[] = {
    {"aten::native_layer_norm.out", native_layer_norm, layer_norm_keys},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric.out", choose_qparams_per_token,
     choose_qparams_keys},
    {"quantized_decomposed::quantize_per_token.out", quantize_per_token, quantize_keys},
    {"quantized_decomposed::dequantize_per_token.out", dequantize_per_token, dequantize_keys},
    {"mortar_executorch::rms_norm.out", exported::rms_norm},
    {"mortar_executorch::layer_norm.out", exported::layer_norm},
    {"mortar_executorch::apply_rope.out", exported::apply_rope},
    {"mortar_executorch::activate.out", exported::activate},
    {"mortar_executorch::choose_qparams.out", exported::choose_qparams},
};
constexpr int32_t kCount = std::size(kOperators);

std::array<std::atomic<int64_t>, kCount> calls;

runtime::Error error_for(Status status) {
  switch (status) {
    case Status::unsupported_dtype: return runtime::Error::InvalidType;
    case Status::unsupported: return runtime::Error::NotSupported;
    default: return runtime::Error::InvalidArgument;
  }
}

void serve(int32_t index, runtime::KernelRuntimeContext& host, runtime::Span<EValue*> values) {
  const auto fail = [&](runtime::Error error, const std::exception& cause) {
    ET_LOG(Error, "Mortar, in %s: %s", kOperators[index].name, cause.what());
    host.fail(error);
  };
  try {
    kOperators[index].run(Arguments(values));
    calls[index].fetch_add(1, std::memory_order_relaxed);
  } catch (const Error& refusal) {
    fail(error_for(refusal.status()), refusal);
  } catch (const std::exception& other) {
    fail(runtime::Error::Internal, other);
  }
}

// A kernel is a bare function, so each operator needs one of its own.
constexpr auto kFunctions = []<int32_t... kIndex>(std::integer_sequence<int32_t, kIndex...>) {
  return std::array<runtime::OpFunction, kCount>{
      [](runtime::KernelRuntimeContext& host, runtime::Span<EValue*> values) {
        serve(kIndex, host, values);
      }...};
}(std::make_integer_sequence<int32_t, kCount>());

// As KernelKey describes it. The registry keeps the pointer for good.
const char* text_of(const Key& key) {
  static auto* const kTexts = new std::forward_list<std::string>;
  std::string& text = kTexts->emplace_front("v1");
  for (const Operand& operand : key) {
    text += &operand == key.data() ? '/' : '|';
    text += std::to_string(static_cast<int>(operand.dtype));
    for (int axis = 0; axis < operand.rank; ++axis) {
      text += axis == 0 ? ';' : ',';
      text += std::to_string(axis);
    }
  }
  return text.c_str();
}

// Registering a kernel again would abort, and a second copy of the library may have been here.
void add(const runtime::Kernel& kernel) {
  const bool taken = std::ranges::any_of(runtime::get_registered_kernels(), [&](const auto& other) {
    return std::strcmp(other.name_, kernel.name_) == 0 && other.kernel_key_ == kernel.kernel_key_;
  });
  if (!taken) std::ignore = runtime::register_kernel(kernel);  // it never returns a failure
}

bool register_all() noexcept {
  runtime::runtime_init();  // for the log
  try {
    for (int32_t i = 0; i < kCount; ++i) {
      const Operator& each = kOperators[i];
      if (each.keys == nullptr) {
        add(runtime::Kernel(each.name, kFunctions[i]));
      } else {
        for (const Key& key : each.keys())
          add(runtime::Kernel(each.name, text_of(key), kFunctions[i]));
      }
    }
    context();  // so that no call allocates. If this fails, each call fails in the same way
  } catch (const std::exception& cause) {
    ET_LOG(Error, "Mortar: %s", cause.what());
  }
  return true;
}

[[gnu::constructor]] void on_load() { mortar_executorch_register(); }

}  // namespace
}  // namespace mortar::et

using mortar::et::kCount;

void mortar_executorch_register() {
  [[maybe_unused]] static const bool kOnce = mortar::et::register_all();
}

const char* mortar_executorch_operator_name(int32_t index) {
  return index >= 0 && index < kCount ? mortar::et::kOperators[index].name : nullptr;
}

int64_t mortar_executorch_calls(int32_t index) {
  return index >= 0 && index < kCount ? mortar::et::calls[index].load() : 0;
}

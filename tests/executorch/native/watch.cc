// watch MODEL.pte
// Runs a program once, on zeros for its one f32 input. Prints how often that allocated, and how
// often it handed several tasks to ExecuTorch's threads.
#include <dlfcn.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <atomic>
#include <iostream>

#include "mortar/executorch.h"

namespace {

std::atomic<int> allocations;
std::atomic<int> shared_loops;

using Loop = executorch::runtime::FunctionRef<void(int64_t, int64_t)>;
bool (*real_parallel_for)(int64_t, int64_t, int64_t, Loop);

}  // namespace

// These two stand in front of the libraries' own.
extern "C" void* __libc_malloc(size_t);  // NOLINT
extern "C" void* malloc(size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

bool executorch::extension::parallel_for(int64_t begin, int64_t end, int64_t grain_size, Loop f) {
  if (end - begin > grain_size) ++shared_loops;
  return real_parallel_for(begin, end, grain_size, f);
}

int main(int count, char** words) {
  if (count != 2) return 2;
  mortar_executorch_register();
  real_parallel_for = reinterpret_cast<decltype(real_parallel_for)>(dlsym(
      RTLD_NEXT, "_ZN10executorch9extension12parallel_forElllNS_7runtime11FunctionRefIFvllEEE"));
  real_parallel_for(0, 2, 1, [](int64_t, int64_t) {});  // starts the pool

  executorch::extension::Module model(words[1]);
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Module::forward itself allocates
  executorch::runtime::Method* method = model.method("forward").get();
  const auto sizes = method->method_meta().input_tensor_meta(0)->sizes();
  const auto x = executorch::extension::zeros({sizes.begin(), sizes.end()});
  if (method->set_input(x, 0) != executorch::runtime::Error::Ok || allocations == 0) return 1;

  allocations = 0;
  if (method->execute() != executorch::runtime::Error::Ok) return 1;
  const int counted = allocations;
  std::cout << counted << ' ' << shared_loops << '\n';
}

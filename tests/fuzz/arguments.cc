// Fuzzes the C ABI's arguments: shapes, strides, dtypes, aliasing, options and struct sizes.
#include <map>
#include <string_view>

#include "call.h"

namespace mortar::fuzz {
namespace {

// By name, so that an input means the same in whatever order the files are linked.
std::multimap<std::string_view, Operation::Draw>& operations() {
  static std::multimap<std::string_view, Operation::Draw> all;
  return all;
}

void run_one(std::span<const uint8_t> bytes) {
  Call call(bytes);
  std::next(operations().begin(), call.choose.below(std::ssize(operations())))->second(call);
}

}  // namespace

Operation::Operation(const char* name, Draw draw, int weight) noexcept {
  for (int i = 0; i < weight; ++i) operations().emplace(name, draw);
}

}  // namespace mortar::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  mortar::fuzz::run_one({data, size});
  return 0;
}

// The words that Python passes for options, in the order of their enums.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "errors.h"

namespace mortar::python {

template <class Enum, size_t kCount>
struct Words {
  const char* name;
  std::array<const char*, kCount> words;

  Enum parse(const char* operation, nb::handle given) const {
    for (size_t i = 0; i < kCount && PyUnicode_Check(given.ptr()); ++i) {
      if (PyUnicode_CompareWithASCIIString(given.ptr(), words[i]) == 0) return static_cast<Enum>(i);
    }
    std::string choices;
    for (const char* word : words)
      choices.append(choices.empty() ? "'" : ", '").append(word) += "'";
    Argument{operation, name}.refuse(Status::invalid_argument, "be one of " + choices,
                                     nb::repr(given).c_str());
  }

  constexpr Words named(const char* argument) const { return {argument, words}; }
  const char* operator[](Enum value) const { return words[static_cast<size_t>(value)]; }
};

constexpr Words<Rounding, 3> kRoundings{"rounding", {"once", "before_weight", "each_step"}};
constexpr Words<EpsMode, 2> kEpsModes{"eps_mode", {"inside", "floor"}};
constexpr Words<StatsKind, 4> kStatsKinds{"kind", {"rms", "layer", "l2", "range"}};
constexpr Words<Pairing, 4> kPairings{"pairing",
                                      {"half", "interleave", "quarter", "interleave_half"}};
constexpr Words<Table, 2> kTables{"table", {"column", "pair"}};
constexpr Words<Angles, 2> kAngles{"angles", {"exact", "f32"}};
constexpr Words<Layout, 4> kLayouts{"layout", {"bshd", "bhsd", "sbhd", "thd"}};
constexpr Words<Scheme, 8> kSchemes{
    "scheme",
    {"symmetric", "asymmetric", "torchao_symmetric", "torchao_no_clipping", "executorch",
     "decomposed_symmetric", "decomposed_asymmetric", "onnx"}};
constexpr Words<DType, 10> kDTypes{
    "dtype", {"", "f32", "f16", "bf16", "int8", "uint8", "fp8_e4m3", "fp8_e5m2", "int32", "int64"}};

// In C a size of 0 asks for the default, which in Python only None does.
inline int64_t size_or_default(const Argument& argument, std::optional<int64_t> size) {
  if (size == 0) argument.refuse(Status::invalid_shape, "be positive or None", "0");
  return size.value_or(0);
}

inline int32_t narrow(const Argument& argument, int64_t value) {
  if (value != static_cast<int32_t>(value)) {
    argument.refuse(Status::out_of_range, "fit in 32 bits", std::to_string(value));
  }
  return static_cast<int32_t>(value);
}

}  // namespace mortar::python

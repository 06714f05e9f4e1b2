// Each argument costs torch's dispatcher as much as 1,000 elements cost Mortar. So an operator
// takes its tensors and one text, which is read once and then remembered:
//
//   rms_norm kind=rms eps=1e-06 out=like,0,none,0
//
// After the function's name come fields of src/bindings/fields.h, and package/_options.py writes
// them. An output says how it is made: by which rule, from which input, in which dtype, and with
// which number for the rule. Saved programs hold such texts, so no word may ever change its
// meaning.
#pragma once

#include <charconv>
#include <functional>
#include <vector>

#include "bindings/fields.h"
#include "bindings/narrow.h"

namespace mortar::plugin {

using bindings::Role;

// Where a field lies in its struct of arguments.
struct Slot {
  std::string name;
  Role role;
  ptrdiff_t offset;
  // For an option. It returns what the word must be, or null if it is that.
  const char* (*parse)(std::string_view name, std::string_view word, void* value);
};

// Any operation's struct of arguments.
struct alignas(Tensor) AnyArgs {
  std::byte bytes[26 * sizeof(Tensor)];

  template <class T>
  T& at(ptrdiff_t offset = 0) {
    return *reinterpret_cast<T*>(bytes + offset);
  }
};

enum class Rule : uint8_t {
  like,     // as torch.empty_like
  dense,    // the same shape, contiguous
  groups,   // a number for each group of n columns, or with 0 for each row
  columns,  // these three are the same in a padded layout
  packed,
  swizzled,
  pairs,       // a byte for each two columns
  unpaired,    // and back
  per_row,     // without the last axis
  statistic,   // with a size of 1 from axis n on
  record,      // statistics in place of the axes from n on
  combined,    // without the first axis
  table,       // with a last axis of n more
  axes_table,  // the same, without the first axis
  given,       // by the caller alone
};

struct Output {
  ptrdiff_t offset;
  Rule rule;
  size_t source;
  DType dtype;  // none: the source's
  int64_t n;
};

struct Options {
  std::string text;
  AnyArgs args;  // with no tensors yet
  std::optional<Rope> rope;
  std::vector<Output> outputs;
};

Options read_options(std::string_view text, const std::vector<Slot>& slots,
                     const AnyArgs& defaults);

template <class Value>
const char* parse(std::string_view name, std::string_view word, void* address) {
  Value& value = *static_cast<Value*>(address);
  const auto read = [&](auto& number) {
    const auto [end, problem] = std::from_chars(word.begin(), word.end(), number);
    return problem == std::errc() && end == word.end();
  };
  if constexpr (requires { value.emplace(); }) {
    return parse<typename Value::value_type>(name, word, &value.emplace());
  } else if constexpr (std::is_enum_v<Value>) {
    const auto& words = detail::kWords<Value>;
    value = static_cast<Value>(std::ranges::find(words, word) - words.begin());
    return static_cast<size_t>(value) < words.size() ? nullptr : "be one of its words";
  } else if constexpr (std::is_same_v<Value, bool>) {
    value = word == "True";
  } else if constexpr (std::is_integral_v<Value>) {
    return read(value) ? nullptr : (sizeof(Value) == 4 ? "fit in 32 bits" : "fit in 64 bits");
  } else if constexpr (std::is_same_v<Value, float>) {
    double wide = 0;
    if (!read(wide)) return "be a number";
    const std::optional<float> narrowed = bindings::narrow(name, wide);
    value = narrowed.value_or(0);
    return narrowed ? nullptr : bindings::kMustNotVanish;
  }
  return nullptr;
}

// A struct within a struct has a slot, which makes it present, and then those of its own fields.
template <class Struct>
void add_slots(std::vector<Slot>& slots, const void* whole, Struct& part,
               const std::string& prefix = "", Role outer = Role::option) {
  const auto add = [&]<class Value>(const char* name, Role role, Value& value) {
    if (outer == Role::input || outer == Role::output) role = outer;
    if (role == Role::indices) role = Role::input;
    const ptrdiff_t offset = reinterpret_cast<char*>(&value) - static_cast<const char*>(whole);
    if constexpr (std::is_same_v<Value, Tensor>) {
      slots.push_back({prefix + name, role, offset, nullptr});
    } else {
      slots.push_back({prefix + name, Role::option, offset, parse<Value>});
    }
    if constexpr (std::is_same_v<Value, std::optional<Quant>>) {
      add_slots(slots, whole, value.emplace(), prefix + name + ".");
    } else if constexpr (std::is_same_v<Value, Quant> || std::is_same_v<Value, Quantized>) {
      add_slots(slots, whole, value, prefix + name + ".", role);
    }
  };
  std::apply([&](const auto&... field) { (add(field.name, field.role, part.*field.member), ...); },
             bindings::kFields<Struct>);
}

}  // namespace mortar::plugin

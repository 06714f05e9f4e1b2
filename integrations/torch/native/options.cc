#include "options.h"

#include <bit>

template <>
inline constexpr std::array mortar::detail::kWords<mortar::plugin::Rule>{
    "like",    "dense",     "groups", "columns",  "packed", "swizzled",   "pairs", "unpaired",
    "per_row", "statistic", "record", "combined", "table",  "axes_table", "given"};

namespace mortar::plugin {
namespace {

// Takes the text up to a separator, and that too.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

// The text is doubles in hexadecimal: head_dim, pairing, angles, num_axes, gain, then the
// frequencies and the axes.
Rope parse_rope(std::string_view text) {
  constexpr size_t kDigits = 16;
  constexpr size_t kSettings = 5;
  std::vector<double> numbers;
  for (uint64_t bits = 0; text.size() >= kDigits; text.remove_prefix(kDigits)) {
    const std::string_view digits = text.substr(0, kDigits);
    if (std::from_chars(digits.begin(), digits.end(), bits, 16).ptr != digits.end()) break;
    numbers.push_back(std::bit_cast<double>(bits));
  }
  if (!text.empty() || numbers.size() <= kSettings) {
    throw Error(Status::invalid_argument, "rope: rope must be the text of a mortar.Rope");
  }
  const auto whole = [](double number) {
    return static_cast<int32_t>(std::abs(number) < 0x1p31 ? number : -1);
  };
  const size_t pairs = (numbers.size() - kSettings) / 2;
  std::vector<int32_t> axes(pairs);
  std::ranges::transform(std::span(numbers).last(pairs), axes.begin(), whole);
  return Rope::from_frequencies({whole(numbers[0]), std::span(numbers).subspan(kSettings, pairs),
                                 axes, whole(numbers[3]), numbers[4], Pairing{whole(numbers[1])},
                                 Angles{whole(numbers[2])}});
}

template <class Value>
bool take_into(std::string_view& text, Value& value) {
  return parse<Value>("", take(text, ','), &value) == nullptr;
}

}  // namespace

Options read_options(std::string_view text, const std::vector<Slot>& slots,
                     const AnyArgs& defaults) {
  const core::FloatScope standard;  // digits are rounded as they are read
  Options options{std::string(text), defaults};
  const std::string operation(take(text, ' '));
  while (!text.empty()) {
    std::string_view word = take(text, ' ');
    const std::string_view path = take(word, '=');
    const std::string name(path.substr(path.rfind('.') + 1));
    const auto slot = std::ranges::find(slots, path, &Slot::name);
    const char* expected = nullptr;
    if (path == "rope") {
      options.rope = parse_rope(word);
    } else if (slot == slots.end() || slot->role == Role::input) {
      expected = "be an option of this operator";
    } else if (slot->role == Role::output) {
      Output& output = options.outputs.emplace_back(Output{slot->offset});
      const bool is_read = take_into(word, output.rule) && take_into(word, output.source) &&
                           take_into(word, output.dtype) && take_into(word, output.n);
      if (!is_read) expected = "say how it is made";
    } else {
      expected = slot->parse(name, word, &options.args.at<std::byte>(slot->offset));
    }
    if (expected == nullptr) continue;
    std::string message = operation;
    message.append(": ").append(name).append(" must ").append(expected);
    message.append(", got ").append(word);
    throw Error(Status::out_of_range, message.c_str());
  }
  return options;
}

}  // namespace mortar::plugin

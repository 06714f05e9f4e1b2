#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mortar::ops::config {

// A JSON tree that keeps repeated keys, which a map would lose.
struct Json {
  enum class Kind { null, flag, number, text, list, object };

  Kind kind = Kind::null;
  std::string key;   // within an object
  std::string text;  // of a null, a flag or a text
  double number = 0;
  std::vector<Json> children;
};

// An object, from bytes in any of `decode`'s encodings. Python's NaN and Infinity become texts, so
// that they are refused only where a number is needed. `name` is for messages.
Json parse(const std::string& name, std::string_view bytes);

bool same(const Json& a, const Json& b);

// Short forms for messages, in valid UTF-8 and on one line.
std::string shown(const Json& json);
std::string shown(double number);
std::string in_quotes(const std::string& text);

}  // namespace mortar::ops::config

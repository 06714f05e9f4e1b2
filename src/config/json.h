#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mortar::config {

// A JSON tree that keeps repeated keys, which a map would lose.
struct Json {
  enum class Kind { null, flag, number, text, list, object };

  Kind kind = Kind::null;
  std::string key;   // within an object
  std::string text;  // of a null, a flag or a text
  double number = 0;
  std::vector<Json> children;
};

// The bytes of a file, or of a folder's config.json. It stops just past the size that `parse`
// takes.
std::string read_file(const char* path);

// An object, from UTF-8, UTF-16 or UTF-32. Python's NaN and Infinity become texts, so
// that they are refused only where a number is needed. `name` is for messages.
Json parse(const std::string& name, std::string_view bytes);

bool same(const Json& a, const Json& b);

// Short forms for messages, on one line.
std::string shown(const Json& json);
std::string shown(double number);
std::string in_quotes(const std::string& text);

}  // namespace mortar::config

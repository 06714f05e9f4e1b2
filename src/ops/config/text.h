// From a file as it was saved to UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace mortar::ops::config {

// The bytes of a file, or of a folder's config.json. It stops just past the size that `decode`
// takes.
std::string read_file(const char* path);

// From UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. `name` is for messages.
std::string decode(const std::string& name, std::string_view bytes);

// "line 2, column 7", in characters, for a byte of UTF-8 text.
std::string place_of(std::string_view text, size_t offset);

}  // namespace mortar::ops::config

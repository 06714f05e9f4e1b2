#include "ops/config/text.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "ops/config/refusal.h"

namespace mortar::ops::config {
namespace {

using namespace std::literals;

// Configs that list a classifier's labels or each layer's quantisation reach a few MiB.
constexpr size_t kMaxBytes = size_t{16} << 20;
constexpr char32_t kReplacement = 0xFFFD;

struct Encoding {
  size_t unit;
  bool big_endian;
  std::string_view mark;

  char32_t unit_at(std::string_view bytes, size_t at) const {
    char32_t value = 0;
    for (size_t i = 0; i < unit; ++i) {
      value = value << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? i : unit - 1 - i)]);
    }
    return value;
  }

  // Without a mark, JSON starts with an ASCII character.
  bool starts(std::string_view bytes) const {
    if (bytes.starts_with(mark)) return true;
    return bytes.size() >= unit && unit_at(bytes, 0) > 0 && unit_at(bytes, 0) < 0x80;
  }
};

constexpr Encoding kWideEncodings[] = {{4, false, "\xFF\xFE\0\0"sv},
                                       {4, true, "\0\0\xFE\xFF"sv},
                                       {2, false, "\xFF\xFE"sv},
                                       {2, true, "\xFE\xFF"sv}};

void append_utf8(std::string& text, char32_t code) {
  constexpr char32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[trailing] | code >> (6 * trailing));
  while (trailing-- > 0) text += static_cast<char>(0x80 | (code >> (6 * trailing) & 0x3F));
}

std::string from_wide(const Encoding& encoding, std::string_view bytes) {
  const auto is_lead = [](char32_t unit) { return unit >> 10 == 0xD800 >> 10; };
  const auto is_trail = [](char32_t unit) { return unit >> 10 == 0xDC00 >> 10; };
  const size_t end = bytes.size() - bytes.size() % encoding.unit;
  std::string text;
  for (size_t at = 0; at < end; at += encoding.unit) {
    char32_t code = encoding.unit_at(bytes, at);
    const size_t next = at + encoding.unit;
    if (is_lead(code) && next < end && is_trail(encoding.unit_at(bytes, next))) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (encoding.unit_at(bytes, next) & 0x3FF));
      at = next;
    }
    append_utf8(text, is_lead(code) || is_trail(code) || code > 0x10FFFF ? kReplacement : code);
  }
  return text;
}

}  // namespace

std::string read_file(const char* path) {
  std::error_code unknown;  // left for fopen to report
  const bool folder = std::filesystem::is_directory(path, unknown);
  const std::string name = folder ? (std::filesystem::path(path) / "config.json").string() : path;
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(name.c_str(), "rb"));
  std::string bytes;
  char block[4096];
  while (file && !std::feof(file.get()) && !std::ferror(file.get()) && bytes.size() <= kMaxBytes) {
    bytes.append(block, std::fread(block, 1, sizeof(block), file.get()));
  }
  if (file && !std::ferror(file.get())) return bytes;
  const std::string cause = std::generic_category().message(errno);
  throw Refusal(Status::invalid_argument,
                "config must be a file that can be read, got \"" + name + "\": " + cause);
}

std::string decode(const std::string& name, std::string_view bytes) {
  if (bytes.size() > kMaxBytes) {
    throw Refusal(Status::out_of_range, name + " must be at most 16 MiB, got more");
  }
  const auto* wide = std::ranges::find_if(kWideEncodings, [&](auto& e) { return e.starts(bytes); });
  std::string text =
      wide == std::end(kWideEncodings) ? std::string(bytes) : from_wide(*wide, bytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::string place_of(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  return "line " + std::to_string(std::ranges::count(before, '\n') + 1) + ", column " +
         std::to_string(std::ranges::count_if(line, starts_character) + 1);
}

}  // namespace mortar::ops::config

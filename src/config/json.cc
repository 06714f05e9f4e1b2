#include "config/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <utility>

#include "config/refusal.h"

namespace mortar::config {
namespace {

// Configs that list a classifier's labels or each layer's quantisation reach a few MiB.
constexpr size_t kMaxBytes = size_t{16} << 20;
constexpr size_t kMaxDepth = 64;
constexpr int kMaxValues = 1 << 20;

// RapidJSON calls these by its own names, with no virtual function.
// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

// Counts lines and characters as they are read, since RapidJSON's own offsets are in bytes.
class Text : public rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> {
 public:
  using AutoUTFInputStream::AutoUTFInputStream;

  unsigned Take() {
    const unsigned unit = AutoUTFInputStream::Take();
    const bool continues =
        GetType() == rapidjson::kUTF8 ? (unit & 0xC0) == 0x80 : unit >> 10 == 0x37;
    line_ += unit == '\n';
    column_ = unit == '\n' ? 1 : column_ + !continues;
    letters = (unit | 0x20) - 'a' < 26 ? letters + 1 : 0;
    return unit;
  }

  std::string place(int back) const {
    return "line " + std::to_string(line_) + ", column " + std::to_string(column_ - back);
  }

  int letters = 0;  // that were read last

 private:
  int line_ = 1;
  int column_ = 1;
};

class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
 public:
  TreeBuilder(const std::string& name, const Text& text) : name_(name), text_(text) {}

  Json take() { return std::move(open_.back().children.front()); }

  bool Null() { return add(Json::Kind::null, "null"); }
  bool Bool(bool value) { return add(Json::Kind::flag, value ? "true" : "false"); }
  bool String(const char* text, size_t size, bool) { return add(Json::Kind::text, {text, size}); }
  bool RawNumber(const char* text, size_t size, bool) {
    double number = NAN;
    std::from_chars(text, text + size, number);
    return std::isfinite(number) ? add(Json::Kind::number, "", number) : String(text, size, true);
  }
  bool Key(const char* text, size_t size, bool) {
    key_.assign(text, size);
    return true;
  }
  bool StartObject() { return open(Json::Kind::object); }
  bool StartArray() { return open(Json::Kind::list); }
  bool EndObject(size_t) { return close(); }
  bool EndArray(size_t) { return close(); }

 private:
  [[noreturn]] void refuse(const char* limit) const {
    throw Refusal(Status::out_of_range,
                  name_ + " must " + limit + ", got more at " + text_.place(1));
  }

  bool add(Json::Kind kind, std::string text, double number = 0) {
    if (values_++ > kMaxValues) refuse("hold at most 2^20 values");
    open_.back().children.push_back({kind, std::exchange(key_, {}), std::move(text), number});
    return true;
  }

  bool open(Json::Kind kind) {
    if (open_.size() > kMaxDepth) refuse("nest at most 64 deep");
    add(kind, "");
    open_.emplace_back();
    return true;
  }

  bool close() {
    open_[open_.size() - 2].children.back().children = std::move(open_.back().children);
    open_.pop_back();
    return true;
  }

  const std::string& name_;
  const Text& text_;
  std::string key_;
  int values_ = 0;
  std::vector<Json> open_ = std::vector<Json>(1);  // the first holds the result
};
// NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

}  // namespace

std::string read_file(const char* path) {
  std::error_code unknown;  // left for the read to report
  const bool folder = std::filesystem::is_directory(path, unknown);
  const std::string name = folder ? (std::filesystem::path(path) / "config.json").string() : path;
  std::ifstream file(name, std::ios::binary);
  std::string bytes;
  for (char block[4096]; file && bytes.size() <= kMaxBytes;) {
    bytes.append(block, file.read(block, sizeof(block)).gcount());
  }
  if (file || file.eof()) return bytes;
  const std::string cause = std::generic_category().message(errno);
  throw Refusal(Status::invalid_argument,
                "config must be a file that can be read, got \"" + name + "\": " + cause);
}

Json parse(const std::string& name, std::string_view bytes) {
  using namespace rapidjson;
  if (bytes.size() > kMaxBytes) {
    throw Refusal(Status::out_of_range, name + " must be at most 16 MiB, got more");
  }
  MemoryStream memory(bytes.data(), bytes.size());
  Text text(memory);
  TreeBuilder builder(name, text);
  // RapidJSON's own conversion of digits is not always the nearest double.
  constexpr unsigned kFlags = kParseNanAndInfFlag | kParseNumbersAsStringsFlag;
  const ParseResult result =
      GenericReader<AutoUTF<unsigned>, UTF8<>>().Parse<kFlags>(text, builder);
  if (result.IsError()) {
    // A word such as None is wrong from its first letter.
    const std::string place =
        text.place(result.Code() == kParseErrorValueInvalid ? text.letters : 0);
    throw Refusal(Status::invalid_argument, name + " must be JSON, got an error at " + place +
                                                ": " + GetParseError_En(result.Code()));
  }
  Json tree = builder.take();
  if (tree.kind == Json::Kind::object) return tree;
  throw Refusal(Status::invalid_argument, name + " must be a JSON object, got " + shown(tree));
}

bool same(const Json& a, const Json& b) {
  const auto same_member = [](const Json& x, const Json& y) {
    return x.key == y.key && same(x, y);
  };
  return a.kind == b.kind && a.number == b.number && a.text == b.text &&
         std::ranges::equal(a.children, b.children, same_member);
}

std::string shown(const Json& json) {
  if (json.kind == Json::Kind::object) return "an object";
  if (json.kind == Json::Kind::number) return shown(json.number);
  if (json.kind == Json::Kind::text) return in_quotes(json.text);
  if (json.kind != Json::Kind::list) return json.text;
  if (json.children.size() > 4) return "a list of " + std::to_string(json.children.size());
  std::string items;
  for (const Json& item : json.children) append(items, shown(item));
  return "[" + items + "]";
}

std::string shown(double number) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number, std::chars_format::general, 15).ptr};
}

std::string in_quotes(const std::string& text) {
  size_t kept = std::min<size_t>(text.size(), 60);
  while (kept > 0 && (text[kept] & 0xC0) == 0x80) --kept;  // not within a character
  const std::string start = text.substr(0, kept) + (kept < text.size() ? "..." : "");
  rapidjson::StringBuffer quoted;
  rapidjson::Writer<rapidjson::StringBuffer>(quoted).String(start.data(), start.size());
  return quoted.GetString();
}

}  // namespace mortar::config

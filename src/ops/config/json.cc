#include "ops/config/json.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>

#include "ops/config/refusal.h"
#include "ops/config/text.h"

namespace mortar::ops::config {
namespace {

constexpr int kMaxDepth = 64;
constexpr int kMaxValues = 1 << 20;

// A text made fit for the parser, which takes only standard JSON and has no limits of its own.
class Prepared {
 public:
  Prepared(const std::string& name, std::string_view source) : name_(name), source_(source) {
    for (size_t at = 0; at < source.size();) {
      const std::string_view rest = source.substr(at);
      if (const size_t length = non_finite_length(rest)) {
        add_quote();
        text_ += rest.substr(0, length);
        add_quote();
        at += length;
      } else {
        const std::string_view piece = rest.substr(0, rest[0] == '"' ? string_length(rest) : 1);
        count(rest[0], at);
        text_ += piece;
        at += piece.size();
      }
    }
  }

  const std::string& text() const { return text_; }

  [[noreturn]] void refuse(size_t offset, std::string_view cause) const {
    offset -= std::ranges::lower_bound(quotes_, offset) - quotes_.begin();
    throw Refusal(Status::invalid_argument, name_ + " must be JSON, got an error at " +
                                                place_of(source_, offset) + ": " +
                                                std::string(cause));
  }

 private:
  static size_t non_finite_length(std::string_view rest) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (rest.starts_with(word)) return word.size();
    }
    return 0;
  }

  static size_t string_length(std::string_view rest) {
    size_t at = 1;
    while (at < rest.size() && rest[at] != '"') at += rest[at] == '\\' ? 2 : 1;
    return at + 1;
  }

  void add_quote() {
    quotes_.push_back(text_.size());
    text_ += '"';
  }

  void count(char symbol, size_t at) {
    const bool opens = symbol == '{' || symbol == '[';
    depth_ += opens - (symbol == '}' || symbol == ']');
    values_ += opens || symbol == ',';
    if (depth_ <= kMaxDepth && values_ <= kMaxValues) return;
    const char* limit = depth_ > kMaxDepth ? "nest at most 64 deep" : "hold at most 2^20 values";
    throw Refusal(Status::out_of_range,
                  name_ + " must " + limit + ", got more at " + place_of(source_, at));
  }

  std::string name_;
  std::string_view source_;
  std::string text_;
  std::vector<size_t> quotes_;  // where they were added to the text
  int depth_ = 0;
  int values_ = 0;
};

class TreeBuilder : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(const Prepared& prepared) : prepared_(prepared) {}

  Json take() { return std::move(open_.back().children.front()); }

  bool null() override { return add(Json::Kind::null, "null"); }
  bool boolean(bool value) override { return add(Json::Kind::flag, value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return add_number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) override { return add_number(static_cast<double>(value)); }
  bool number_float(double value, const std::string&) override { return add_number(value); }
  bool string(std::string& text) override { return add(Json::Kind::text, text); }
  bool binary(nlohmann::json::binary_t&) override { return false; }  // not in JSON text
  bool start_object(size_t) override { return open(Json::Kind::object); }
  bool start_array(size_t) override { return open(Json::Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& text) override {
    key_ = text;
    return true;
  }

  bool parse_error(size_t read, const std::string& token,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    for (const std::string_view preamble_end : {"] ", " - "}) {
      const size_t at = cause.find(preamble_end);
      if (at != std::string_view::npos) cause.remove_prefix(at + preamble_end.size());
    }
    // A misplaced string or number has been read to its end, but the mistake is where it starts.
    const bool whole =
        cause.starts_with("unexpected string") || cause.starts_with("unexpected num");
    prepared_.refuse(read - std::min(read, whole ? token.size() : 1), cause);
  }

 private:
  bool add(Json::Kind kind, const std::string& text, double number = 0) {
    open_.back().children.push_back({kind, std::exchange(key_, {}), text, number});
    return true;
  }

  bool add_number(double value) { return add(Json::Kind::number, "", value); }

  bool open(Json::Kind kind) {
    open_.push_back({kind, std::exchange(key_, {})});
    return true;
  }

  bool close() {
    open_[open_.size() - 2].children.push_back(std::move(open_.back()));
    open_.pop_back();
    return true;
  }

  const Prepared& prepared_;
  std::string key_;
  std::vector<Json> open_ = std::vector<Json>(1);  // the first holds the result
};

}  // namespace

Json parse(const std::string& name, std::string_view bytes) {
  const std::string text = decode(name, bytes);
  const Prepared prepared(name, text);
  TreeBuilder builder(prepared);
  nlohmann::json::sax_parse(prepared.text(), &builder);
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
  constexpr size_t kLongest = 60;
  const std::string start = text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
  return nlohmann::json(start).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace mortar::ops::config

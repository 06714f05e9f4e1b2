#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/json.h"
#include "mortar/enums.hpp"

namespace mortar::config {

// A place in a JSON tree, which must outlive it, and the name that messages call it by. It is false
// where the key is absent or null. Reading it as what it is not throws a Refusal.
class Value {
 public:
  Value() = default;
  // The names of the root's members start with `prefix`.
  Value(const Json& root, std::string prefix) : json_(&root), prefix_(std::move(prefix)) {}

  explicit operator bool() const { return json_ != nullptr && !is_null(); }
  bool is_null() const { return json_ != nullptr && json_->kind == Json::Kind::null; }
  bool is_object() const { return json_ != nullptr && json_->kind == Json::Kind::object; }
  bool is_list() const { return json_ != nullptr && json_->kind == Json::Kind::list; }
  bool is(std::string_view text) const { return *this && json_->text == text; }  // or a flag
  bool is(double number) const {
    return *this && json_->kind == Json::Kind::number && json_->number == number;
  }
  bool same_as(const Value& other) const;
  const std::string& name() const { return name_; }
  const std::string& key() const { return json_->key; }
  std::string shown() const;
  // The same, where the names of its members start with `prefix`.
  Value prefixed(std::string prefix) const {
    return *this ? Value(*json_, std::move(prefix)) : Value();
  }

  // An absent object has no members. `members` leaves out the null ones.
  Value operator[](std::string_view key) const;
  std::vector<Value> members() const;
  std::vector<Value> items() const;

  bool flag() const;
  const std::string& text() const;
  double not_negative() const;
  double positive() const;
  int64_t count(int64_t least = 1) const;

  [[noreturn]] void refuse(Status status, const std::string& expected,
                           const std::string& advice = "") const;

 private:
  Value(const Json* json, const std::string& name)
      : json_(json), name_(name), prefix_(name + ".") {}
  const Json& as(Json::Kind kind, const char* expected) const;

  const Json* json_ = nullptr;
  std::string name_;
  std::string prefix_;
};

// The first that is there, or else the first, to be named as missing.
Value first_of(std::initializer_list<Value> values);

// The same for values that mean one thing, and so must not differ.
Value agreed(const Value& a, const Value& b);

}  // namespace mortar::config

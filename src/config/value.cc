#include "config/value.h"

#include <algorithm>
#include <cmath>

#include "config/refusal.h"

namespace mortar::config {

bool Value::same_as(const Value& other) const {
  return *this && other ? same(*json_, *other.json_) : !*this && !other;
}

std::string Value::shown() const { return json_ != nullptr ? config::shown(*json_) : "nothing"; }

Value Value::operator[](std::string_view key) const {
  Value found(nullptr, prefix_ + std::string(key));
  if (!*this) return found;
  for (const Json& member : as(Json::Kind::object, "be an object").children) {
    if (member.key != key) continue;
    // Which of two was meant can't be known, and parsers differ.
    if (found.json_ != nullptr && !same(*found.json_, member)) {
      found.refuse(Status::invalid_argument, "be given once", "then " + config::shown(member));
    }
    found.json_ = &member;
  }
  return found;
}

std::vector<Value> Value::members() const {
  std::vector<Value> members;
  if (!*this) return members;
  for (const Json& member : as(Json::Kind::object, "be an object").children) {
    if (member.kind == Json::Kind::null) continue;
    // A name is copied into those of all its members, so a long key is cut short.
    members.push_back(
        {&member, prefix_ + (member.key.size() > 64 ? in_quotes(member.key) : member.key)});
  }
  return members;
}

std::vector<Value> Value::items() const {
  std::vector<Value> items;
  for (const Json& item : as(Json::Kind::list, "be a list").children) {
    items.push_back({&item, name_ + "[" + std::to_string(items.size()) + "]"});
  }
  return items;
}

bool Value::flag() const { return as(Json::Kind::flag, "be true or false").text == "true"; }

const std::string& Value::text() const { return as(Json::Kind::text, "be a string").text; }

double Value::not_negative() const {
  const double number = as(Json::Kind::number, "be a finite number").number;
  if (number < 0) refuse(Status::out_of_range, "not be negative");
  return number;
}

double Value::positive() const {
  const double number = as(Json::Kind::number, "be a finite number").number;
  if (number <= 0) refuse(Status::out_of_range, "be positive");
  return number;
}

int64_t Value::count(int64_t least) const {
  const double number = as(Json::Kind::number, "be a whole number").number;
  if (number < static_cast<double>(least) || number > 0x1p53 || number != std::floor(number)) {
    refuse(Status::out_of_range, "be a whole number from " + std::to_string(least) + " to 2^53");
  }
  return static_cast<int64_t>(number);
}

void Value::refuse(Status status, const std::string& expected, const std::string& advice) const {
  throw Refusal(status, name_ + " must " + expected + ", got " + shown() +
                            (advice.empty() ? "" : "; " + advice));
}

const Json& Value::as(Json::Kind kind, const char* expected) const {
  if (json_ == nullptr) refuse(Status::invalid_argument, "be given");
  if (json_->kind != kind) refuse(Status::invalid_argument, expected);
  return *json_;
}

Value first_of(std::initializer_list<Value> values) {
  const auto* found = std::ranges::find_if(values, &Value::operator bool);
  return found != values.end() ? *found : *values.begin();
}

Value agreed(const Value& a, const Value& b) {
  if (a && b && !a.same_as(b)) {
    b.refuse(Status::invalid_argument, "agree with " + a.name() + ", which is " + a.shown());
  }
  return first_of({a, b});
}

}  // namespace mortar::config

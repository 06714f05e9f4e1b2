#include "config/models.h"

#include <algorithm>

namespace mortar::config {

Value find_model(const std::string& type) {
  static const Json& table = *new Json(parse("models.json",
#include "models.inc"
                                             ));
  return Value(table, "")[type];
}

bool lists(const Value& list, std::string_view word) {
  return list &&
         std::ranges::any_of(list.items(), [&](const Value& item) { return item.text() == word; });
}

}  // namespace mortar::config

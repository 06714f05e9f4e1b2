#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "mortar/enums.hpp"

namespace mortar::config {

// Why a config can't be read. It is thrown within this folder only: config.cc makes it a status.
struct Refusal : std::runtime_error {
  Refusal(Status why, const std::string& message) : runtime_error(message), status(why) {}
  Status status;
};

// Adds to a list that is separated by commas.
inline void append(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ", ").append(item);
}

}  // namespace mortar::config

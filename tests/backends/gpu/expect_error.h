#pragma once

#include <gtest/gtest.h>

#include "mortar/mortar.hpp"

namespace mortar::tools {

template <class Call>
void expect_error(Status status, const std::string& cause, const Call& call) {
  try {
    call();
    ADD_FAILURE() << "no error for " << cause;
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
  }
}

}  // namespace mortar::tools

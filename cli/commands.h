#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace mortar::tools {

// The command line was wrong, as opposed to a result.
struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

// Empty or 0 stands for a flag that was not given.
struct Options {
  std::string device;
  std::string isa;
  std::string only;
  std::string op;
  std::string dtype;
  std::string config;
  std::string layer_type;
  std::string pairing;
  int64_t seq_len = 0;
  int64_t seed = 0;
  int64_t threads = 0;
  int64_t tokens = 0;
  int64_t width = 0;
  bool layer = false;
  bool json = false;
};

inline const char* or_null(const std::string& text) {
  return text.empty() ? nullptr : text.c_str();
}

// "half or interleave or ..."
std::string pairings();

// Each returns the exit status.
int info();
int check(const Options& options);
int bench(const Options& options);
int rope(const Options& options);

}  // namespace mortar::tools

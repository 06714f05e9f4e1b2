#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace mortar::tools {

// One line on a terminal that says what is running. It is gone before anything else is printed.
class Progress {
 public:
  Progress(size_t step, size_t steps, const std::string& what) {
    std::fflush(stdout);
    if (shown_) std::fprintf(stderr, "[%zu/%zu] %.66s", step, steps, what.c_str());
  }
  ~Progress() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

 private:
  bool shown_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace mortar::tools

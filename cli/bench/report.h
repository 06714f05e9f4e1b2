// Prints the benchmark's results, as a table or as JSON.
#pragma once

#include "bench/race.h"
#include "bench/workloads.h"

namespace mortar::tools {

struct Cell {
  const Workload& workload;
  const Array& x;
  const Context& context;
  int64_t bytes;
  int64_t separate_bytes;  // 0 for what is no fusion
  std::vector<Timing> timings;

  double gigabytes_per_second() const {
    return static_cast<double>(bytes) / timings[kOwn].seconds / 1e9;
  }
};

class Report {
 public:
  explicit Report(bool json);

  void add(const Cell& cell) { json_ ? add_json(cell) : add_line(cell); }
  void finish() const;

 private:
  void add_json(const Cell& cell);
  void add_line(const Cell& cell);

  bool json_;
  int rows_ = 0;
  std::string cards_;  // a line for each GPU, which has no room in the table
};

}  // namespace mortar::tools

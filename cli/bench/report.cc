#include "bench/report.h"

#include <cinttypes>
#include <cstdio>

#include "problems/mirror.h"

namespace mortar::tools {

Report::Report(bool json) : json_(json) {
  if (json) return;
  std::printf("%-23s %-5s %-15s %-14s %7s %10s %6s %7s %9s\n", "operation", "dtype", "shape",
              "device", "threads", "time (us)", "GB/s", "x copy", "speed-up");
}

void Report::finish() const {
  std::fputs(cards_.c_str(), stdout);
  std::puts(json_ ? "\n]"
                  : "A fusion's speed-up is over its separate calls.\n"
                    "Every result agrees with the reference on its first and last 16 tokens.");
}

void Report::add_json(const Cell& cell) {
  const auto& [workload, x, context, bytes, separate_bytes, timings] = cell;
  std::printf(
      "%s\n {\"op\": \"%s\", \"dtype\": \"%s\", \"tokens\": %" PRId64 ", \"width\": %" PRId64
      ", \"device\": \"%s\", \"isa\": \"%s\", \"threads\": %" PRId64 ", \"bytes\": %" PRId64
      ", \"seconds\": %.4g, \"copy_seconds\": %.4g, \"gb_per_s\": %.4g, \"copy_ratio\": %.4g",
      rows_++ == 0 ? "[" : ",", workload.name.c_str(), name_of(x.type()), x.shape[kTokenAxis],
      workload.heads * workload.width, context.device(), context.isa(), context.threads(), bytes,
      timings[kOwn].seconds, timings[kCopy].seconds, cell.gigabytes_per_second(),
      1 / timings[kCopy].ratio);
  if (separate_bytes > 0) {
    std::printf(", \"separate_bytes\": %" PRId64 ", \"separate_seconds\": %.4g, \"speed_up\": %.4g",
                separate_bytes, timings[kSeparate].seconds, timings[kSeparate].ratio);
  }
  std::putchar('}');
}

void Report::add_line(const Cell& cell) {
  const auto& [workload, x, context, bytes, separate_bytes, timings] = cell;
  const std::string heads = workload.heads > 1 ? std::to_string(workload.heads) + " x " : "";
  const std::string shape =
      std::to_string(x.shape[kTokenAxis]) + " x " + heads + std::to_string(workload.width);
  const std::string device =
      is_gpu(context) ? context.device() : std::string(context.device()) + "/" + context.isa();
  const std::string card = device + " is " + context.isa() + ".\n";
  if (is_gpu(context) && cards_.find(card) == std::string::npos) cards_ += card;
  std::printf("%-23s %-5s %-15s %-14s %7" PRId64 " %10.2f %6.1f %7.2f", workload.name.c_str(),
              name_of(x.type()), shape.c_str(), device.c_str(), context.threads(),
              timings[kOwn].seconds * 1e6, cell.gigabytes_per_second(), 1 / timings[kCopy].ratio);
  if (separate_bytes > 0) std::printf(" %9.2f", timings[kSeparate].ratio);
  std::putchar('\n');
}

}  // namespace mortar::tools

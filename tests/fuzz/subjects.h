// The contexts that calls are made on, and what became of those calls.
#pragma once

#include <cstdint>
#include <span>

#include "mortar/mortar.h"

namespace mortar::fuzz {

struct Subject {
  mortar_context* context = nullptr;
  bool is_gpu = false;
  int64_t calls = 0;
  int64_t accepted = 0;
  int64_t wrote = 0;  // these changed an output, so a kernel ran
};

// The one that MORTAR_FUZZ_DEVICE and MORTAR_FUZZ_ISA name. Without them, each instruction set and
// the reference. Their counts are printed at exit.
std::span<Subject> subjects();

}  // namespace mortar::fuzz

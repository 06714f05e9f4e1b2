// The yardstick for every other back end: scalar f64 that reads like the formulas.
#pragma once

#include <memory>

#include "core/backend.h"

namespace mortar::reference {

std::unique_ptr<core::Backend> make_backend();

}  // namespace mortar::reference

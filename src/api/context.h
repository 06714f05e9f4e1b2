#pragma once

#include <memory>

#include "core/backend.h"
#include "core/pool.h"

struct mortar_context {
  const char* device;
  std::unique_ptr<mortar::core::Backend> backend;
  std::unique_ptr<mortar::core::Pool> pool;
};

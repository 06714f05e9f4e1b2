#pragma once

#include <memory>
#include <string>

#include "core/backend.h"
#include "core/pool.h"

struct mortar_context {
  std::string device;
  std::unique_ptr<mortar::core::Backend> backend;
  const mortar::core::Gpu* gpu;  // the back end's, or null
  bool host_tensors;
  std::unique_ptr<mortar::core::Pool> pool;
};

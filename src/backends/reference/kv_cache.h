#pragma once

#include "core/tasks.h"

namespace mortar::reference {

inline void write_cache(const core::CacheStage& stage, int64_t token, int64_t slot) {
  for (int64_t head = 0; head < stage.heads(); ++head) {
    const int64_t row = token * stage.heads() + head;
    const auto scale = static_cast<float>(stage.scale ? stage.grid.load(stage.scale, row) : 1);
    for (int64_t column = 0; column < stage.grid.columns.count; ++column) {
      double value = stage.grid.load(stage.source, row, column);
      if (!core::is_float(stage.cache.dtype)) {
        value = core::encode(stage.format, {scale, 0}, static_cast<float>(value));
      }
      stage.cache_grid.store(stage.cache, slot * stage.heads() + head, column, value);
    }
  }
}

}  // namespace mortar::reference

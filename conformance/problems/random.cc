#include "problems/random.h"

#include "core/formats.h"

namespace mortar::tools {

uint64_t Random::bits() { return engine_(); }

Array bell_array(Random& random, DType dtype, const Shape& shape, double deviation, double mean) {
  Array array(dtype, shape);
  auto* element = static_cast<std::byte*>(array.data);
  for (const std::byte* end = element + array.bytes(); element != end; element += size_of(dtype)) {
    core::store(dtype, element, mean + deviation * random.bell());
  }
  return array;
}

}  // namespace mortar::tools

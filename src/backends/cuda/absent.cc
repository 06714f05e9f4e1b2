// The back end of a build without CUDA.
#include "backends/cuda/backend.h"

namespace mortar::cuda {

int device_count() { return 0; }

bool can_run(int) { return false; }

core::Outcome make_backend(int, std::unique_ptr<core::Backend>&) {
  return {Status::unsupported, "no CUDA device",
          "Mortar was built without the CUDA toolkit, or for a machine without a card"};
}

}  // namespace mortar::cuda

// ggml's back-end ABI is private, and has changed without a new GGML_BACKEND_API_VERSION.
#pragma once

#include <string>

namespace mortar::ggml {

// How the ggml in this process differs from the one whose headers were compiled in, or "".
std::string host_mismatch();

}  // namespace mortar::ggml

#include "host.h"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <array>
#include <cstddef>
#include <string_view>
#include <utility>

namespace mortar::ggml {
namespace {

std::string differs(const std::string& what, const std::string& built, const std::string& found) {
  return built == found ? "" : what + " is " + found + " here, but was " + built + " in the build";
}

// Seven digits, since git may print more, and ggml may add "-dirty".
std::string short_commit(std::string_view commit) { return std::string(commit.substr(0, 7)); }

// Where the host keeps a pointer field: its getter is handed words that hold their own offsets.
template <class Field, class Struct>
size_t offset_read_by(Field* (*getter)(Struct*)) {
  std::array<size_t, 256> ruler{};
  for (size_t i = 0; i < ruler.size(); ++i) ruler[i] = i * sizeof(size_t);
  return reinterpret_cast<size_t>(getter(reinterpret_cast<Struct*>(ruler.data())));
}

// Each field lies behind those that the plug-in uses, so it moves when one is added or removed.
std::string layout_mismatch() {
  struct Field {
    const char* name;
    size_t built;
    size_t found;
  };
  const Field fields[] = {
      {"ggml_backend::device", offsetof(ggml_backend, device),
       offset_read_by(ggml_backend_get_device)},
      {"ggml_backend_device::reg", offsetof(ggml_backend_device, reg),
       offset_read_by(ggml_backend_dev_backend_reg)},
      {"ggml_cgraph::nodes", offsetof(ggml_cgraph, nodes), offset_read_by(ggml_graph_nodes)},
      {"ggml_tensor::data", offsetof(ggml_tensor, data), offset_read_by(ggml_get_data)},
  };
  for (const auto& [name, built, found] : fields) {
    if (built == found) continue;
    return differs(std::string("the offset of ") + name, std::to_string(built),
                   std::to_string(found));
  }
  return "";
}

// A new operator renumbers those after it.
std::string operator_mismatch() {
  constexpr std::pair<ggml_op, std::string_view> kOperators[] = {
      {GGML_OP_MUL, "MUL"},         {GGML_OP_NORM, "NORM"}, {GGML_OP_RMS_NORM, "RMS_NORM"},
      {GGML_OP_L2_NORM, "L2_NORM"}, {GGML_OP_ROPE, "ROPE"}, {GGML_OP_ROPE_BACK, "ROPE_BACK"},
  };
  for (const auto& [op, name] : kOperators) {
    if (name == ggml_op_name(op)) continue;
    return differs("operator " + std::to_string(op), std::string(name), ggml_op_name(op));
  }
  return "";
}

}  // namespace

std::string host_mismatch() {
  std::string found = differs("the version", MORTAR_GGML_VERSION, ggml_version());
  if (found.empty()) {
    found = differs("the commit", short_commit(MORTAR_GGML_COMMIT), short_commit(ggml_commit()));
  }
  // Those two miss local changes, and every tree outside git has the commit "unknown".
  if (found.empty()) found = layout_mismatch();
  if (found.empty()) found = operator_mismatch();
  return found;
}

}  // namespace mortar::ggml

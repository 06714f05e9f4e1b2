#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace mortar::python {
namespace {

Rope from_base(int64_t head_dim, double base, nb::handle pairing, std::optional<int64_t> rotary_dim,
               const std::optional<std::string>& scaling, std::optional<int64_t> seq_len,
               nb::handle angles) {
  return Rope({head_dim, base, parse<Pairing>({"Rope", "pairing"}, pairing),
               size_or_default({"Rope", "rotary_dim"}, rotary_dim), scaling.value_or(""),
               size_or_default({"Rope", "seq_len"}, seq_len),
               parse<Angles>({"Rope", "angles"}, angles)});
}

Rope from_config(const std::optional<nb::bytes>& path, const std::optional<nb::bytes>& json,
                 const std::optional<std::string>& layer_type, std::optional<int64_t> seq_len,
                 nb::handle pairing, nb::handle angles) {
  const char* operation = "Rope.from_config";
  ConfigRopeOptions options{.layer_type = layer_type.value_or(""),
                            .seq_len = size_or_default({operation, "seq_len"}, seq_len),
                            .angles = parse<Angles>({operation, "angles"}, angles)};
  if (path) options.path = path->c_str();
  if (json) options.json = {json->c_str(), json->size()};
  if (!pairing.is_none()) options.pairing = parse<Pairing>({operation, "pairing"}, pairing);
  const WithoutGil while_reading;
  return Rope::from_config(options);
}

Rope from_frequencies(int64_t head_dim, const std::vector<double>& frequencies,
                      const std::vector<int32_t>& axes, std::optional<int64_t> num_axes,
                      double gain, nb::handle pairing, nb::handle angles) {
  return Rope::from_frequencies(
      {head_dim, frequencies, axes, size_or_default({"Rope", "num_axes"}, num_axes), gain,
       parse<Pairing>({"Rope", "pairing"}, pairing), parse<Angles>({"Rope", "angles"}, angles)});
}

Rope from_ggml(int64_t head_dim, int64_t n_dims, int64_t mode, std::array<int32_t, 4> sections,
               int64_t n_ctx_orig, double freq_base, double freq_scale, double ext_factor,
               double attn_factor, double beta_fast, double beta_slow,
               const std::vector<double>& freq_factors, nb::handle angles) {
  return Rope::from_ggml({head_dim, n_dims, narrow({"Rope.from_ggml", "mode"}, mode), sections,
                          n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast,
                          beta_slow, freq_factors,
                          parse<Angles>({"Rope.from_ggml", "angles"}, angles)});
}

template <class T>
std::vector<T> listed(std::span<const T> values) {
  return {values.begin(), values.end()};
}

}  // namespace

void bind_rope(nb::module_& module) {
  nb::class_<Rope>(module, "Rope")
      .def_prop_ro("head_dim", &Rope::head_dim)
      .def_prop_ro("rotary_dim", &Rope::rotary_dim)
      .def_prop_ro("num_axes", &Rope::num_axes)
      .def_prop_ro("gain", &Rope::gain)
      .def_prop_ro("explanation", &Rope::explanation)
      .def_prop_ro("frequencies", [](const Rope& rope) { return listed(rope.frequencies()); })
      .def_prop_ro("axes", [](const Rope& rope) { return listed(rope.axes()); })
      .def_prop_ro("pairing", [](const Rope& rope) { return detail::word(rope.pairing()); })
      .def_prop_ro("angles", [](const Rope& rope) { return detail::word(rope.angles()); });
  define(module, "rope_from_base", from_base);
  define(module, "rope_from_config", from_config);
  define(module, "rope_from_frequencies", from_frequencies);
  define(module, "rope_from_ggml", from_ggml);
}

}  // namespace mortar::python

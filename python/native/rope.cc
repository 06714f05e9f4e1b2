#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace mortar::python {
namespace {

using Given = nb::handle;

Rope from_base(Given head_dim, Given base, Given pairing, Given rotary_dim,
               const std::optional<std::string>& scaling, Given seq_len, Given angles) {
  return Rope({number<int64_t>({"Rope", "head_dim"}, head_dim),
               number<double>({"Rope", "base"}, base), parse<Pairing>({"Rope", "pairing"}, pairing),
               size_or_default({"Rope", "rotary_dim"}, rotary_dim), scaling.value_or(""),
               size_or_default({"Rope", "seq_len"}, seq_len),
               parse<Angles>({"Rope", "angles"}, angles)});
}

Rope from_config(const std::optional<nb::bytes>& path, const std::optional<nb::bytes>& json,
                 const std::optional<std::string>& layer_type, Given seq_len, Given pairing,
                 Given angles) {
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

Rope from_frequencies(Given head_dim, const std::vector<double>& frequencies,
                      const std::vector<int32_t>& axes, Given num_axes, Given gain, Given pairing,
                      Given angles) {
  return Rope::from_frequencies(
      {number<int64_t>({"Rope", "head_dim"}, head_dim), frequencies, axes,
       size_or_default({"Rope", "num_axes"}, num_axes), number<double>({"Rope", "gain"}, gain),
       parse<Pairing>({"Rope", "pairing"}, pairing), parse<Angles>({"Rope", "angles"}, angles)});
}

Rope from_ggml(Given head_dim, Given n_dims, Given mode, std::array<int32_t, 4> sections,
               Given n_ctx_orig, Given freq_base, Given freq_scale, Given ext_factor,
               Given attn_factor, Given beta_fast, Given beta_slow,
               const std::vector<double>& freq_factors, Given angles) {
  const char* operation = "Rope.from_ggml";
  const auto whole = [&](const char* name, Given given) {
    return number<int64_t>({operation, name}, given);
  };
  const auto wide = [&](const char* name, Given given) {
    return number<double>({operation, name}, given);
  };
  return Rope::from_ggml(
      {whole("head_dim", head_dim), whole("n_dims", n_dims), narrow({operation, "mode"}, mode),
       sections, whole("n_ctx_orig", n_ctx_orig), wide("freq_base", freq_base),
       wide("freq_scale", freq_scale), wide("ext_factor", ext_factor),
       wide("attn_factor", attn_factor), wide("beta_fast", beta_fast), wide("beta_slow", beta_slow),
       freq_factors, parse<Angles>({operation, "angles"}, angles)});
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

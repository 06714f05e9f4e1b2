#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "bindings.h"

namespace mortar::python {
namespace {

void from_tables(nb::handle x, nb::handle cos, nb::handle sin, nb::handle pairing, nb::handle table,
                 std::optional<int64_t> rotary_dim, nb::handle position_ids, nb::handle rounding,
                 nb::handle out) {
  Call call("apply_rope");
  const ApplyRopeArgs args{call.input("x", x),
                           call.input("cos", cos),
                           call.input("sin", sin),
                           kPairings.parse(call.operation, pairing),
                           kTables.parse(call.operation, table),
                           size_or_default({call.operation, "rotary_dim"}, rotary_dim),
                           call.indices("position_ids", position_ids),
                           kRoundings.parse(call.operation, rounding),
                           call.output("out", out)};
  call.run(apply_rope, args);
}

Rope from_base(int64_t head_dim, double base, nb::handle pairing, std::optional<int64_t> rotary_dim,
               const std::optional<std::string>& scaling, std::optional<int64_t> seq_len,
               nb::handle angles) {
  return Rope({head_dim, base, kPairings.parse("Rope", pairing),
               size_or_default({"Rope", "rotary_dim"}, rotary_dim), scaling.value_or(""),
               size_or_default({"Rope", "seq_len"}, seq_len), kAngles.parse("Rope", angles)});
}

Rope from_config(const std::optional<nb::bytes>& path, const std::optional<nb::bytes>& json,
                 const std::optional<std::string>& layer_type, std::optional<int64_t> seq_len,
                 nb::handle pairing, nb::handle angles) {
  const char* operation = "Rope.from_config";
  ConfigRopeOptions options{.layer_type = layer_type.value_or(""),
                            .seq_len = size_or_default({operation, "seq_len"}, seq_len),
                            .angles = kAngles.parse(operation, angles)};
  if (path) options.path = path->c_str();
  if (json) options.json = {json->c_str(), json->size()};
  if (!pairing.is_none()) options.pairing = kPairings.parse(operation, pairing);
  const WithoutGil while_reading;
  return Rope::from_config(options);
}

Rope from_frequencies(int64_t head_dim, const std::vector<double>& frequencies,
                      const std::vector<int32_t>& axes, std::optional<int64_t> num_axes,
                      double gain, nb::handle pairing, nb::handle angles) {
  return Rope::from_frequencies({head_dim, frequencies, axes,
                                 size_or_default({"Rope", "num_axes"}, num_axes), gain,
                                 kPairings.parse("Rope", pairing), kAngles.parse("Rope", angles)});
}

Rope from_ggml(int64_t head_dim, int64_t n_dims, int64_t mode, std::array<int32_t, 4> sections,
               int64_t n_ctx_orig, double freq_base, double freq_scale, double ext_factor,
               double attn_factor, double beta_fast, double beta_slow,
               const std::vector<double>& freq_factors, nb::handle angles) {
  return Rope::from_ggml({head_dim, n_dims, narrow({"Rope.from_ggml", "mode"}, mode), sections,
                          n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast,
                          beta_slow, freq_factors, kAngles.parse("Rope.from_ggml", angles)});
}

void rotate(const Rope& rope, nb::handle x, nb::handle positions, nb::handle layout,
            nb::handle rounding, nb::handle out) {
  Call call("rope");
  const RopeRotateArgs args{call.input("x", x), call.indices("positions", positions),
                            kLayouts.parse(call.operation, layout),
                            kRoundings.parse(call.operation, rounding), call.output("out", out)};
  call.run(rope, args);
}

void shift(const Rope& rope, nb::handle x, nb::handle delta, nb::handle layout, nb::handle out) {
  Call call("shift");
  const RopeShiftArgs args{call.input("x", x), call.indices("delta", delta),
                           kLayouts.parse(call.operation, layout), call.output("out", out)};
  call.run(std::bind_front(&Rope::shift, &rope), args);
}

void tables(const Rope& rope, nb::handle positions, nb::handle table, nb::handle cos,
            nb::handle sin) {
  Call call("tables");
  const RopeTablesArgs args{call.input("positions", positions),
                            kTables.parse(call.operation, table), call.output("cos", cos),
                            call.output("sin", sin)};
  call.run(std::bind_front(&Rope::tables, &rope), args);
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
      .def_prop_ro("pairing", [](const Rope& rope) { return kPairings[rope.pairing()]; })
      .def_prop_ro("angles", [](const Rope& rope) { return kAngles[rope.angles()]; });
  define(module, "apply_rope", from_tables);
  define(module, "rope_from_base", from_base);
  define(module, "rope_from_config", from_config);
  define(module, "rope_from_frequencies", from_frequencies);
  define(module, "rope_from_ggml", from_ggml);
  define(module, "rotate", rotate);
  define(module, "shift", shift);
  define(module, "tables", tables);
}

}  // namespace mortar::python

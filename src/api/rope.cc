#include "api/create.h"
#include "config/config.h"
#include "ops/spectrum.h"

using namespace mortar;

mortar_status mortar_rope_create(const mortar_rope_options* options, mortar_rope** rope,
                                 mortar_error* error) {
  return api::create("Rope", options, rope, error, config::build);
}

mortar_status mortar_rope_from_ggml(const mortar_ggml_rope_options* options, mortar_rope** rope,
                                    mortar_error* error) {
  return api::create("Rope.from_ggml", options, rope, error, ops::build);
}

mortar_status mortar_rope_from_config(const mortar_config_rope_options* options, mortar_rope** rope,
                                      mortar_error* error) {
  return api::create("Rope.from_config", options, rope, error, config::build);
}

void mortar_rope_destroy(mortar_rope* rope) { delete rope; }

const char* mortar_rope_explanation(const mortar_rope* rope) {
  return rope != nullptr ? rope->explanation.c_str() : "";
}

mortar_status mortar_rope_describe(const mortar_rope* rope, mortar_rope_options* options,
                                   mortar_error* error) {
  ops::Checker check("Rope", error);
  if (check.given("rope", rope)) {
    check.write("options", options,
                {.head_dim = rope->head_dim,
                 .rotary_dim = 2 * rope->pairs(),
                 .frequencies = rope->frequencies.data(),
                 .axes = rope->axes.data(),
                 .num_axes = rope->num_axes,
                 .gain = &rope->gain,
                 .pairing = static_cast<int32_t>(rope->pairing),
                 .angles = static_cast<int32_t>(rope->angles)});
  }
  return check.status();
}

#pragma once

#include "operators.h"

namespace mortar::plugin {

// The arguments that end the schema of a quantising operator. A code_dtype of 0 means no quantiser.
#define MORTAR_QUANT_SCHEMA                                                                    \
  "int code_dtype, int scheme, int? quant_min, int? quant_max, int group_size, float? floor, " \
  "int rounded_to, Tensor? static_scale, Tensor? static_zero_point, Tensor(v!)? values, "      \
  "Tensor(s!)? scale, Tensor(z!)? zero_point, Tensor(c!)? code_sums"

struct Quantizer {
  Quantizer(int64_t code_dtype, int64_t scheme, std::optional<int64_t> quant_min,
            std::optional<int64_t> quant_max, int64_t group_size, std::optional<double> floor,
            int64_t rounded_to, const Optional& static_scale, const Optional& static_zero_point,
            const Optional& values, const Optional& scale, const Optional& zero_point,
            const Optional& code_sums)
      : quant{as<DType>(code_dtype),
              as<Scheme>(scheme),
              bound(quant_min),
              bound(quant_max),
              group_size,
              floor,
              view(static_scale),
              view(static_zero_point)},
        out_dtype(as<DType>(rounded_to)),
        out{view(values), view(scale), view(zero_point), view(code_sums)} {}

  static std::optional<int32_t> bound(std::optional<int64_t> given) {
    return given ? std::optional(as<int32_t>(*given)) : std::nullopt;
  }

  Quant quant;
  DType out_dtype;
  Quantized out;
};

// Names an operator's function whose last parameters are a Quantizer's.
#define MORTAR_WITH_QUANT(function)                                                          \
  function<int64_t, int64_t, std::optional<int64_t>, std::optional<int64_t>, int64_t,        \
           std::optional<double>, int64_t, Optional, Optional, Optional, Optional, Optional, \
           Optional>

}  // namespace mortar::plugin

#include "quantize.h"

namespace mortar::plugin {
namespace {

template <class... Quantizing>
void quantize_into(const Given& x, const Optional& smooth, const Optional& stats,
                   const Quantizing&... quantizing) {
  const Quantizer quantizer(quantizing...);
  const QuantizeArgs args{view(x),       quantizer.quant, view(smooth), quantizer.out_dtype,
                          quantizer.out, view(stats)};
  run(x, [&](const Context& context, const Launch& launch) { quantize(context, args, launch); });
}

void dequantize_into(const Given& values, const Given& scale, const Optional& zero_point,
                     int64_t group_size, const Given& out) {
  const DequantizeArgs args{{view(values), view(scale), view(zero_point)}, group_size, view(out)};
  run(values,
      [&](const Context& context, const Launch& launch) { dequantize(context, args, launch); });
}

template <class Library>
void implement_quantizers(Library& library) {
  implement<MORTAR_WITH_QUANT(quantize_into)>(library, "quantize_into");
  implement<dequantize_into>(library, "dequantize_into");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(mortar, library) {
  library.def("quantize_into(Tensor x, Tensor? smooth, Tensor? stats, " MORTAR_QUANT_SCHEMA
              ") -> ()");
  library.def(
      "dequantize_into(Tensor values, Tensor scale, Tensor? zero_point, int group_size, Tensor(o!) "
      "out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(mortar, CPU, library) { implement_quantizers(library); }
STABLE_TORCH_LIBRARY_IMPL(mortar, CUDA, library) { implement_quantizers(library); }

}  // namespace mortar::plugin

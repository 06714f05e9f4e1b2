// The entry points of the operations and of their gradients.
#include "api/call.h"

using namespace mortar;

mortar_status mortar_norm(const mortar_context* context, const mortar_norm_args* args,
                          const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("norm", "row", context, args, launch, error);
}

mortar_status mortar_add(const mortar_context* context, const mortar_add_args* args,
                         const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("add", "row", context, args, launch, error);
}

mortar_status mortar_activate(const mortar_context* context, const mortar_activate_args* args,
                              const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("activate", "row", context, args, launch, error);
}

mortar_status mortar_softmax(const mortar_context* context, const mortar_softmax_args* args,
                             const mortar_launch* launch, mortar_error* error) {
  return api::call<core::SoftmaxTask>("softmax", "softmax", context, args, launch, error);
}

mortar_status mortar_cross_entropy(const mortar_context* context,
                                   const mortar_cross_entropy_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<core::SoftmaxTask>("cross_entropy", "softmax", context, args, launch, error);
}

mortar_status mortar_partial_stats(const mortar_context* context,
                                   const mortar_partial_stats_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::PartialStats>("partial_stats", "row", context, args, launch, error);
}

mortar_status mortar_combine_stats(const mortar_context* context,
                                   const mortar_combine_stats_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<core::CombineTask>("combine_stats", "combine", context, args, launch, error);
}

mortar_status mortar_quantize(const mortar_context* context, const mortar_quantize_args* args,
                              const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RowTask>("quantize", "row", context, args, launch, error);
}

mortar_status mortar_dequantize(const mortar_context* context, const mortar_dequantize_args* args,
                                const mortar_launch* launch, mortar_error* error) {
  return api::call<core::DequantizeTask>("dequantize", "dequantize", context, args, launch, error);
}

mortar_status mortar_rescale(const mortar_context* context, const mortar_rescale_args* args,
                             const mortar_launch* launch, mortar_error* error) {
  return api::call<core::RescaleTask>("rescale", "rescale", context, args, launch, error);
}

mortar_status mortar_apply_rope(const mortar_context* context, const mortar_apply_rope_args* args,
                                const mortar_launch* launch, mortar_error* error) {
  return api::call<core::HeadTask>("apply_rope", "head", context, args, launch, error);
}

mortar_status mortar_rope_rotate(const mortar_context* context, const mortar_rope_rotate_args* args,
                                 const mortar_launch* launch, mortar_error* error) {
  return api::call<core::HeadTask>("rope", "head", context, args, launch, error);
}

mortar_status mortar_qk_norm_rope(const mortar_context* context,
                                  const mortar_qk_norm_rope_args* args, const mortar_launch* launch,
                                  mortar_error* error) {
  return api::call<core::QkvTask>("qk_norm_rope", "head", context, args, launch, error);
}

mortar_status mortar_write_cache(const mortar_context* context, const mortar_write_cache_args* args,
                                 const mortar_launch* launch, mortar_error* error) {
  return api::call<core::CacheTask>("write_cache", "cache", context, args, launch, error);
}

mortar_status mortar_rope_tables(const mortar_context* context, const mortar_rope_tables_args* args,
                                 const mortar_launch* launch, mortar_error* error) {
  return api::call<core::TablesTask>("tables", "tables", context, args, launch, error);
}

mortar_status mortar_norm_backward(const mortar_context* context,
                                   const mortar_norm_backward_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("norm_backward", "norm_gradient", context, args, launch, error);
}

mortar_status mortar_add_backward(const mortar_context* context,
                                  const mortar_add_backward_args* args, const mortar_launch* launch,
                                  mortar_error* error) {
  return api::call<ops::Backward>("add_backward", "add_gradient", context, args, launch, error);
}

mortar_status mortar_activate_backward(const mortar_context* context,
                                       const mortar_activate_backward_args* args,
                                       const mortar_launch* launch, mortar_error* error) {
  return api::call<core::ActivationGradientTask>("activate_backward", "activation_gradient",
                                                 context, args, launch, error);
}

mortar_status mortar_softmax_backward(const mortar_context* context,
                                      const mortar_softmax_backward_args* args,
                                      const mortar_launch* launch, mortar_error* error) {
  return api::call<core::SoftmaxGradientTask>("softmax_backward", "softmax_gradient", context, args,
                                              launch, error);
}

mortar_status mortar_cross_entropy_backward(const mortar_context* context,
                                            const mortar_cross_entropy_backward_args* args,
                                            const mortar_launch* launch, mortar_error* error) {
  return api::call<core::SoftmaxTask>("cross_entropy_backward", "softmax", context, args, launch,
                                      error);
}

mortar_status mortar_apply_rope_backward(const mortar_context* context,
                                         const mortar_apply_rope_backward_args* args,
                                         const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("apply_rope_backward", "head", context, args, launch, error);
}

mortar_status mortar_rope_backward(const mortar_context* context,
                                   const mortar_rope_backward_args* args,
                                   const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("rope_backward", "head", context, args, launch, error);
}

mortar_status mortar_qk_norm_rope_backward(const mortar_context* context,
                                           const mortar_qk_norm_rope_backward_args* args,
                                           const mortar_launch* launch, mortar_error* error) {
  return api::call<ops::Backward>("qk_norm_rope_backward", "norm_gradient", context, args, launch,
                                  error);
}

mortar_status mortar_infer_sharding(const mortar_sharding_args* given, mortar_error* error) {
  ops::Checker check("infer_sharding", error);
  mortar_sharding_args args;
  if (check.read("args", given, args)) ops::infer_sharding(check, args);
  return check.status();
}

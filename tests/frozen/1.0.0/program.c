/* Written against Mortar 1.0.0. Every later release must build and run it unchanged. */
#include <math.h>
#include <mortar/device.h>
#include <mortar/mortar.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(holds) expect((holds), #holds)
#define IN_ORDER(first, ...) in_order(first, (int[]){__VA_ARGS__, -99}, #__VA_ARGS__)

static mortar_error error;
static int failures = 0;

static void expect(int holds, const char* what) {
  if (holds) return;
  printf("Not so: %s (%s)\n", what, error.message);
  ++failures;
}

static void in_order(int first, const int* values, const char* names) {
  for (int i = 0; values[i] != -99; ++i) expect(values[i] == first + i, names);
}

static int near(double got, double want) { return fabs(got - want) < 1e-5; }

/* Constants are compiled into a caller, where no record of the library's ABI sees them. */
static void constants(void) {
  IN_ORDER(0, MORTAR_OK, MORTAR_INVALID_ARGUMENT, MORTAR_INVALID_SHAPE, MORTAR_EMPTY_ROW,
           MORTAR_OVERFLOW, MORTAR_UNSUPPORTED_DTYPE, MORTAR_OVERLAP, MORTAR_OUT_OF_RANGE,
           MORTAR_UNSUPPORTED, MORTAR_DEVICE_ERROR, MORTAR_OUT_OF_MEMORY);
  IN_ORDER(1, MORTAR_F32, MORTAR_F16, MORTAR_BF16, MORTAR_INT8, MORTAR_UINT8, MORTAR_FP8_E4M3,
           MORTAR_FP8_E5M2, MORTAR_INT32, MORTAR_INT64);
  IN_ORDER(0, MORTAR_SCHEME_SYMMETRIC, MORTAR_SCHEME_ASYMMETRIC, MORTAR_SCHEME_TORCHAO_SYMMETRIC,
           MORTAR_SCHEME_TORCHAO_NO_CLIPPING, MORTAR_SCHEME_EXECUTORCH,
           MORTAR_SCHEME_DECOMPOSED_SYMMETRIC, MORTAR_SCHEME_DECOMPOSED_ASYMMETRIC,
           MORTAR_SCHEME_ONNX);
  IN_ORDER(0, MORTAR_NORM_RMS, MORTAR_NORM_LAYER, MORTAR_NORM_L2, MORTAR_NORM_L2_FLOOR);
  IN_ORDER(0, MORTAR_ROUNDING_ONCE, MORTAR_ROUNDING_BEFORE_WEIGHT, MORTAR_ROUNDING_EACH_STEP);
  IN_ORDER(0, MORTAR_STATS_RMS, MORTAR_STATS_LAYER, MORTAR_STATS_L2, MORTAR_STATS_RANGE);
  IN_ORDER(0, MORTAR_PAIRING_HALF, MORTAR_PAIRING_INTERLEAVE, MORTAR_PAIRING_QUARTER,
           MORTAR_PAIRING_INTERLEAVE_HALF);
  IN_ORDER(0, MORTAR_TABLE_COLUMN, MORTAR_TABLE_PAIR);
  IN_ORDER(0, MORTAR_ANGLES_EXACT, MORTAR_ANGLES_F32);
  IN_ORDER(0, MORTAR_LAYOUT_BSHD, MORTAR_LAYOUT_BHSD, MORTAR_LAYOUT_SBHD, MORTAR_LAYOUT_THD);
  IN_ORDER(0, MORTAR_COPY_TO_DEVICE, MORTAR_COPY_TO_HOST, MORTAR_COPY_ON_DEVICE);
  IN_ORDER(-2, MORTAR_PARTIAL, MORTAR_REPLICATE);
  IN_ORDER(8, MORTAR_MAX_RANK);
  IN_ORDER(8, MORTAR_STATS_WIDTH);
}

static mortar_tensor head(const void* data, mortar_dtype dtype, int64_t width) {
  return mortar_contiguous(data, dtype, 3, (int64_t[]){1, 1, width});
}

static void norm_and_quantize(const mortar_context* context) {
  float values[4] = {1, 0, 3, 3};
  float sums[4] = {0, 1, 4, 4};
  const float gains[4] = {5, 5, 5, 10};
  int8_t bytes[4];
  float step = 0;
  const mortar_tensor x = head(values, MORTAR_F32, 4);
  const mortar_tensor residual = head(sums, MORTAR_F32, 4);
  const mortar_tensor weight = head(gains, MORTAR_F32, 4);
  const mortar_tensor codes = head(bytes, MORTAR_INT8, 4);
  const mortar_tensor scale = head(&step, MORTAR_F32, 1);
  const mortar_quant quant = {
      .size = sizeof(quant), .dtype = MORTAR_INT8, .values = &codes, .scale = &scale};
  mortar_norm_args norm = {.size = sizeof(norm),
                           .x = &x,
                           .weight = &weight,
                           .quant = &quant,
                           .residual = &residual,
                           .residual_out = &residual};
  EXPECT(mortar_norm(context, &norm, NULL, &error) == MORTAR_OK);
  EXPECT(sums[2] == 7 && bytes[0] == 9 && bytes[3] == 127 && near(step, 14.0 / 127));

  const mortar_dequantize_args back = {
      .size = sizeof(back), .values = &codes, .scale = &scale, .out = &x};
  EXPECT(mortar_dequantize(context, &back, NULL, &error) == MORTAR_OK && near(values[3], 14));

  norm.eps = -1;
  EXPECT(mortar_norm(context, &norm, NULL, &error) == MORTAR_OUT_OF_RANGE);
  EXPECT(strstr(error.message, "eps") != NULL);
}

static void gradient(const mortar_context* context) {
  const float values[2] = {1, 7};
  float sums[2];
  const mortar_tensor x = head(values, MORTAR_F32, 2);
  const mortar_tensor dweight = head(sums, MORTAR_F32, 2);
  const mortar_norm_backward_args args = {
      .size = sizeof(args), .dy = &x, .x = &x, .weight = &x, .dweight = &dweight};
  mortar_plan plan = {.size = sizeof(plan)};
  const mortar_launch query = {.size = sizeof(query), .plan = &plan};
  EXPECT(mortar_norm_backward(context, &args, &query, &error) == MORTAR_OK);
  const mortar_launch launch = {.size = sizeof(launch),
                                .workspace = malloc(plan.workspace_bytes + 1),
                                .workspace_bytes = plan.workspace_bytes};
  EXPECT(mortar_norm_backward(context, &args, &launch, &error) == MORTAR_OK);
  EXPECT(near(sums[0], 1.0 / 5) && near(sums[1], 49.0 / 5));
  free(launch.workspace);
}

static void rotate(const mortar_context* context) {
  const char json[] = "{\"model_type\": \"llama\", \"head_dim\": 4, \"rope_theta\": 100}";
  const mortar_config_rope_options config = {
      .size = sizeof(config), .json = json, .json_bytes = sizeof(json) - 1};
  mortar_rope* rope = NULL;
  EXPECT(mortar_rope_from_config(&config, &rope, &error) == MORTAR_OK);

  float values[4] = {1, 1, 0, 0};
  const int32_t position = 3;
  const mortar_tensor x = head(values, MORTAR_F32, 4);
  const mortar_tensor positions = mortar_contiguous(&position, MORTAR_INT32, 1, (int64_t[]){1});
  const mortar_rope_rotate_args args = {.size = sizeof(args),
                                        .rope = rope,
                                        .x = &x,
                                        .positions = &positions,
                                        .layout = MORTAR_LAYOUT_THD,
                                        .out = &x};
  EXPECT(mortar_rope_rotate(context, &args, NULL, &error) == MORTAR_OK);
  EXPECT(near(values[0], cos(3)) && near(values[1], cos(0.3)) && near(values[3], sin(0.3)));
  mortar_rope_destroy(rope);
}

int main(void) {
  const mortar_context_options options = {.size = sizeof(options), .device = "cpu", .threads = 2};
  mortar_context* context = NULL;
  EXPECT(mortar_context_create(&options, &context, &error) == MORTAR_OK);
  constants();
  norm_and_quantize(context);
  gradient(context);
  rotate(context);
  mortar_context_destroy(context);
  printf("%d failures\n", failures);
  return failures;
}

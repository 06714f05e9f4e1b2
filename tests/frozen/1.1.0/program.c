/* Written against Mortar 1.1.0. Every later release must build and run it unchanged. */
#include <math.h>
#include <mortar/mortar.h>
#include <mortar/vulkan.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(holds) expect((holds), #holds)
#define IN_ORDER(first, ...) in_order(first, (int[]){__VA_ARGS__, -99}, #__VA_ARGS__)
#define RUN(name, ...)                                                     \
  do {                                                                     \
    const mortar_##name##_args args = {.size = sizeof(args), __VA_ARGS__}; \
    expect(mortar_##name(context, &args, &launch, &error) == 0, #name);    \
  } while (0)

static mortar_context* context;
static char workspace[4096];
static const mortar_launch launch = {
    .size = sizeof(launch), .workspace = workspace, .workspace_bytes = sizeof(workspace)};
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
static double sigmoid(double t) { return 1 / (1 + exp(-t)); }

static mortar_tensor row(const void* data, mortar_dtype dtype, int64_t width) {
  return mortar_contiguous(data, dtype, 2, (int64_t[]){1, width});
}

static void constants(void) {
  IN_ORDER(10, MORTAR_FP8_E8M0, MORTAR_FP4_E2M1);
  IN_ORDER(8, MORTAR_SCHEME_EXECUTORCH_CPU, MORTAR_SCHEME_MX_FLOOR, MORTAR_SCHEME_MX_RCEIL,
           MORTAR_SCHEME_MX_EVEN, MORTAR_SCHEME_MX_CEIL, MORTAR_SCHEME_NVFP4,
           MORTAR_SCHEME_NVFP4_VLLM);
  IN_ORDER(0, MORTAR_SCALE_LAYOUT_ROWS, MORTAR_SCALE_LAYOUT_COLUMNS, MORTAR_SCALE_LAYOUT_PACKED,
           MORTAR_SCALE_LAYOUT_SWIZZLED);
  IN_ORDER(0, MORTAR_ACTIVATION_SILU, MORTAR_ACTIVATION_GELU, MORTAR_ACTIVATION_GELU_TANH,
           MORTAR_ACTIVATION_RELU, MORTAR_ACTIVATION_RELU2, MORTAR_ACTIVATION_SIGMOID);
  IN_ORDER(3, MORTAR_ROUNDING_BEFORE_UP, MORTAR_STATS_SOFTMAX);
  IN_ORDER(1, MORTAR_VULKAN_KEEPS_NAN, MORTAR_VULKAN_KEEPS_SUBNORMALS);
  IN_ORDER(4, MORTAR_VULKAN_ROUNDS_TO_EVEN);
}

static void activations(void) {
  float all[5][2] = {{1, 7}, {2, -9}, {1, 1}};
  const mortar_tensor x = row(all[0], MORTAR_F32, 2), up = row(all[1], MORTAR_F32, 2);
  const mortar_tensor dy = row(all[2], MORTAR_F32, 2), y = row(all[3], MORTAR_F32, 2);
  const mortar_tensor other = row(all[4], MORTAR_F32, 2);
  const float alpha = 2, limit = 5;

  RUN(activate, .x = &x, .up = &up, .out = &y);
  EXPECT(near(all[3][0], 2 * sigmoid(1)));
  RUN(activate, .x = &x, .up = &up, .alpha = &alpha, .x_limit = &limit, .up_limit = &limit,
      .up_offset = 1, .rounding = MORTAR_ROUNDING_EACH_STEP, .out = &y);
  EXPECT(near(all[3][0], 3 * sigmoid(2)) && near(all[3][1], -20 * sigmoid(10)));
  RUN(activate_backward, .kind = MORTAR_ACTIVATION_RELU2, .activation_limit = &limit, .dy = &dy,
      .x = &x, .up = &up, .dx = &y, .dup = &other);
  EXPECT(all[3][0] == 4 && all[3][1] == 0 && all[4][1] == 5);

  RUN(norm, .x = &x, .gate = &up, .gate_kind = MORTAR_ACTIVATION_RELU, .out = &y);
  EXPECT(near(all[3][0], 0.4) && all[3][1] == 0);
  RUN(norm, .x = &x, .gate = &up, .gate_kind = MORTAR_ACTIVATION_RELU, .gate_first = 1, .out = &y);
  EXPECT(near(all[3][0], sqrt(2)));
  RUN(norm_backward, .dy = &dy, .x = &x, .gate = &up, .gate_kind = MORTAR_ACTIVATION_RELU,
      .bias = &dy, .dgate = &y);
  EXPECT(near(all[3][0], 1.2) && all[3][1] == 0);

  RUN(add, .x = &x, .residual = &dy, .x_scale = &up, .out = &y);
  EXPECT(all[3][1] == -62);
  RUN(add_backward, .dy = &dy, .x = &x, .x_scale = &up, .dx = &y, .dx_scale = &other);
  EXPECT(all[3][1] == -9 && all[4][1] == 7);
}

static void softmax_and_loss(void) {
  float all[4][2] = {{0, (float)log(3)}, {1, 0}};
  float loss = 0, record[MORTAR_STATS_WIDTH];
  const float one = 1;
  const int64_t target = 0;
  const int64_t rows[] = {1};
  const mortar_tensor x = row(all[0], MORTAR_F32, 2), dy = row(all[1], MORTAR_F32, 2);
  const mortar_tensor y = row(all[2], MORTAR_F32, 2), dx = row(all[3], MORTAR_F32, 2);
  const mortar_tensor targets = mortar_contiguous(&target, MORTAR_INT64, 1, rows);
  const mortar_tensor losses = mortar_contiguous(&loss, MORTAR_F32, 1, rows);
  const mortar_tensor dloss = mortar_contiguous(&one, MORTAR_F32, 1, rows);
  const mortar_tensor stats = row(record, MORTAR_F32, MORTAR_STATS_WIDTH);

  RUN(softmax, .x = &x, .out = &y);
  RUN(softmax_backward, .dy = &dy, .y = &y, .dx = &dx);
  EXPECT(near(all[2][1], 0.75) && near(all[3][0], 0.1875));
  RUN(cross_entropy, .logits = &x, .targets = &targets, .out = &losses, .stats_out = &stats);
  EXPECT(near(loss, log(4)));
  RUN(partial_stats, .kind = MORTAR_STATS_SOFTMAX, .x = &x, .targets = &targets, .out = &stats);
  RUN(cross_entropy_backward, .dloss = &dloss, .logits = &x, .targets = &targets, .stats = &stats,
      .label_smoothing = 0.5F, .dlogits = &x, .loss = &losses);
  EXPECT(near(all[0][0], -0.5) && near(loss, log(4) - log(3) / 4));
}

static void formats(void) {
  float values[4] = {1, 2, -12, 7}, outer = 0;
  uint8_t pairs[2], bytes[16];
  const mortar_tensor x = row(values, MORTAR_F32, 4), codes = row(pairs, MORTAR_UINT8, 2);
  const mortar_tensor powers = row(bytes, MORTAR_FP8_E8M0, 16);
  const mortar_tensor scale = row(bytes, MORTAR_FP8_E4M3, 1);
  const mortar_tensor outer_scale = row(&outer, MORTAR_F32, 1);
  const mortar_quant mx = {.size = sizeof(mx),
                           .dtype = MORTAR_FP4_E2M1,
                           .scheme = MORTAR_SCHEME_MX_FLOOR,
                           .values = &codes,
                           .scale = &powers,
                           .scale_layout = MORTAR_SCALE_LAYOUT_PACKED};
  const mortar_quant nvfp4 = {.size = sizeof(nvfp4),
                              .dtype = MORTAR_FP4_E2M1,
                              .scheme = MORTAR_SCHEME_NVFP4,
                              .values = &codes,
                              .scale = &scale,
                              .outer_scale = &outer_scale};
  RUN(quantize, .x = &x, .quant = &mx);
  RUN(dequantize, .values = &codes, .scale = &powers, .scale_layout = mx.scale_layout, .out = &x);
  EXPECT(bytes[0] == 128 && bytes[15] == 0 && pairs[0] == 0x21 && values[3] == 8);
  RUN(activate, .kind = MORTAR_ACTIVATION_RELU, .x = &x, .quant = &nvfp4, .float_out = &x);
  EXPECT(values[2] == 0 && near(outer * 2688, 8));
  RUN(dequantize, .values = &codes, .scale = &scale, .outer_scale = &outer_scale, .out = &x);
  EXPECT(near(values[3], 8));
}

static void quantised_layer(void) {
  const int32_t sums[2] = {10, 20}, slot = 1;
  const float half = 0.5F, zero = 2;
  float values[2];
  int8_t cached[4] = {0};
  const mortar_tensor product = row(sums, MORTAR_INT32, 2), y = row(values, MORTAR_F32, 2);
  const mortar_tensor scale = mortar_contiguous(&half, MORTAR_F32, 0, NULL);
  const mortar_tensor zero_point = row(&zero, MORTAR_F32, 1);
  RUN(rescale, .product = &product, .x_scale = &scale, .x_zero_point = &zero_point,
      .weight_scale = &scale, .weight_sums = &product, .bias = &scale, .out = &y);
  EXPECT(values[0] == -2 && values[1] == -4.5F);

  const mortar_tensor k = mortar_contiguous(values, MORTAR_F32, 3, (int64_t[]){1, 1, 2});
  const mortar_tensor cache = mortar_contiguous(cached, MORTAR_INT8, 4, (int64_t[]){1, 2, 1, 2});
  const mortar_tensor slots = row(&slot, MORTAR_INT32, 1);
  RUN(write_cache, .layout = MORTAR_LAYOUT_THD, .k = &k, .k_cache = &cache, .slots = &slots,
      .k_scale = &scale);
  EXPECT(cached[0] == 0 && cached[2] == -4 && cached[3] == -9);
}

int main(void) {
  int32_t controls = 0;
  if (mortar_context_create(NULL, &context, &error) != MORTAR_OK) return EXIT_FAILURE;
  constants();
  activations();
  softmax_and_loss();
  formats();
  quantised_layer();
  EXPECT(mortar_vulkan_float_controls(context, &controls, &error) == MORTAR_INVALID_ARGUMENT);
  mortar_context_destroy(context);
  printf("%d failures\n", failures);
  return failures;
}

/* RMSNorm through the C ABI. */
#include <mortar/mortar.h>
#include <stdio.h>

int main(void) {
  float values[2][4] = {{1, 1, 7, 7}, {2, 2, 2, 2}};
  const int64_t shape[] = {2, 4};
  const mortar_tensor x = mortar_contiguous(values, MORTAR_F32, 2, shape);
  const mortar_norm_args args = {
      .size = sizeof args, .kind = MORTAR_NORM_RMS, .x = &x, .eps = 1e-6F, .out = &x};

  mortar_context* context = NULL;
  mortar_error error;
  mortar_status status = mortar_context_create(NULL, &context, &error);
  if (status == MORTAR_OK) status = mortar_norm(context, &args, NULL, &error);
  mortar_context_destroy(context);
  if (status != MORTAR_OK) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  printf("%.1f %.1f %.1f %.1f\n", values[0][0], values[0][1], values[0][2], values[0][3]);
  return 0;
}

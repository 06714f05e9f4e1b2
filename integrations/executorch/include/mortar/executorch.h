/* Mortar's kernel library for ExecuTorch. docs/executorch.md is the manual. */
#ifndef MORTAR_EXECUTORCH_H_
#define MORTAR_EXECUTORCH_H_

#include <stdint.h>

#include "mortar/mortar.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives the kernels to ExecuTorch, for the methods that it loads from now on. Loading the library
 * does this too, but a linker may drop a library that nothing calls. A second call does nothing. */
MORTAR_API void mortar_executorch_register(void);

/* The operators that are served, by ExecuTorch's names; NULL past the last. */
MORTAR_API const char* mortar_executorch_operator_name(int32_t index);

/* How many calls of that operator have succeeded on Mortar, in this process; 0 past the last. */
MORTAR_API int64_t mortar_executorch_calls(int32_t index);

#ifdef __cplusplus
}
#endif

#endif /* MORTAR_EXECUTORCH_H_ */

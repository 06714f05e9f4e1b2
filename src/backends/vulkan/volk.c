#define VOLK_IMPLEMENTATION
#include <private_volk.h>

// Mortar's C++20 API: headers only, over the C ABI. docs/api-c.md is the manual.
//
//   mortar::rms_norm(context, {.x = x, .weight = w, .eps = 1e-6f, .out = y});
//
// A call that is refused throws mortar::Error, and has written nothing.
#pragma once

#include "mortar/activation.hpp"
#include "mortar/device.hpp"
#include "mortar/gradients.hpp"
#include "mortar/norm.hpp"
#include "mortar/qkv.hpp"
#include "mortar/quantize.hpp"
#include "mortar/rope.hpp"
#include "mortar/sharding.hpp"
#include "mortar/softmax.hpp"
#include "mortar/stats.hpp"
#include "mortar/types.hpp"
#include "mortar/vulkan.hpp"

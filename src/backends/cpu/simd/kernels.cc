// Compiled once per instruction set, with HWY_BASELINE_TARGETS and MORTAR_KERNELS naming it.
// Highway applies the target to the kernels alone, so no inline function that other files share is
// ever built with instructions that the CPU may lack.
#include "backends/cpu/simd/angles.h"
#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/simd/narrow_norm.h"
#include "backends/cpu/simd/norm.h"
#include "backends/cpu/simd/norm_run.h"
#include "backends/cpu/simd/quantize.h"
#include "backends/cpu/simd/rope.h"
#include "backends/cpu/simd/scaled_add.h"

namespace mortar::cpu {

namespace HWY_NAMESPACE {
extern const ActivationKernels kActivationKernels;
extern const SoftmaxKernels kSoftmaxKernels;
extern const BlockKernels kBlockKernels;
extern const RescaleKernels kRescaleKernels;
}  // namespace HWY_NAMESPACE

namespace simd = HWY_NAMESPACE;

const Kernels MORTAR_KERNELS = {
    .convert = simd::convert,
    .move = simd::move,
    .stream = simd::stream,
    .fence = simd::fence,
    .add = simd::add,
    .add_and_sum = simd::add_and_sum,
    .add_scaled = simd::add_scaled,
    .multiply = simd::binary<simd::Product>,
    .moments = simd::moments,
    .try_scale_in_f32 = simd::try_scale_in_f32,
    .normalize = simd::normalize,
    .normalize_run = simd::normalize_run,
    .sum_in_f64 = simd::sum_in_f64,
    .scale_from_f64 = simd::scale_from_f64,
    .normalize_in_f64 = simd::normalize_in_f64,
    .measure_narrow = simd::measure_narrow,
    .normalize_narrow = simd::normalize_narrow,
    .range = simd::range,
    .choose = simd::choose,
    .encode = simd::encode,
    .sum_codes = simd::sum_codes,
    .decode = simd::decode,
    .phases = simd::phases,
    .cos_sin = simd::cos_sin,
    .unzip = simd::unzip,
    .deal = simd::deal,
    .rotate = simd::rotate,
    .normalize_and_rotate = simd::normalize_and_rotate,
    .gradient_sums = simd::gradient_sums,
    .gradient = simd::gradient,
    .table_sums = simd::table_sums,
    .scale_gradient = simd::scale_gradient,
    .activation = simd::kActivationKernels,
    .softmax = simd::kSoftmaxKernels,
    .blocks = simd::kBlockKernels,
    .rescale = simd::kRescaleKernels,
};

}  // namespace mortar::cpu

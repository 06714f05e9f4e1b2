// Compiled once per instruction set, with HWY_BASELINE_TARGETS and MORTAR_KERNELS naming it.
// Highway applies the target to the kernels alone, so no inline function that other files share is
// ever built with instructions that the CPU may lack.
#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/gradients.h"
#include "backends/cpu/simd/norm.h"
#include "backends/cpu/simd/quantize.h"
#include "backends/cpu/simd/rope.h"

namespace mortar::cpu {

namespace simd = HWY_NAMESPACE;

const Kernels MORTAR_KERNELS = {
    .convert = simd::convert,
    .stream = simd::stream,
    .fence = simd::fence,
    .add = simd::add,
    .multiply = simd::binary<simd::Product>,
    .moments = simd::moments,
    .try_scale_in_f32 = simd::try_scale_in_f32,
    .normalize = simd::normalize,
    .normalize_and_sum = simd::normalize_and_sum,
    .range = simd::range,
    .choose = simd::choose,
    .encode = simd::encode,
    .sum_codes = simd::sum_codes,
    .decode = simd::decode,
    .phases = simd::phases,
    .cos_sin = simd::cos_sin,
    .unzip = simd::unzip,
    .rotate = simd::rotate,
    .normalize_and_rotate = simd::normalize_and_rotate,
    .gradient_sums = simd::gradient_sums,
    .gradient = simd::gradient,
    .table_sums = simd::table_sums,
};

}  // namespace mortar::cpu

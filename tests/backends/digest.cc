// Prints a hash of each operation's results on seeded problems, so that builds for different
// architectures can be compared bit for bit (N7).
#include <bit>
#include <cinttypes>
#include <cmath>
#include <cstdio>

#include "problems/families.h"

namespace mortar::tools {
namespace {

void print_digests() {
  const Context context;
  Random random(7);
  for (const Family& family : families()) {
    uint64_t hash = 0;
    for (int draw = 0; draw < 100; ++draw) {
      const double deviation = random.pick({1.0, 1.0, 1e-3, 1e-39, 1e4, 1e19});
      const double mean = random.pick({0, 0, 100}) * deviation;
      const DType dtype = draw_float(random);
      const Shape shape = draw_shape(random, family.min_width);
      const Array x = bell_array(random, dtype, shape, deviation, mean);
      for (const Array& output : family.draw(random, x).solve(context)) {
        for (int64_t i = 0, count = output.count(); i < count; ++i) {
          const double value = output[i];
          hash = std::rotl(hash, 7) * 31 + (std::isnan(value) ? 1 : std::bit_cast<uint64_t>(value));
        }
      }
    }
    std::printf("%s %016" PRIx64 "\n", family.name, hash);
  }
}

}  // namespace
}  // namespace mortar::tools

int main() try { mortar::tools::print_digests(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

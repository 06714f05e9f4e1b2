#include "problems/family.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace mortar::tools {
namespace {

// By rank, and then by the first name, so that the order of linking plays no part.
using FamilyGroups = std::multimap<std::pair<int, std::string_view>, std::vector<Family>>;

FamilyGroups& family_groups() {
  static FamilyGroups groups;
  return groups;
}

Shape draw_rows(Random& random, int64_t width) {
  if (width > 1024) return {1, random.integer(1, 2), random.integer(1, 2), width};
  return {random.integer(1, 2), random.integer(1, width > 130 ? 3 : 40),
          random.pick({1, 1, 2, 3, 5, 9}), width};
}

}  // namespace

void add_families(int rank, std::initializer_list<Family> group) noexcept {
  family_groups().emplace(std::pair{rank, group.begin()->name}, group);
}

std::span<const Family> families() {
  static const std::vector<Family> all = [] {
    std::vector<Family> joined;
    for (const auto& [key, group] : family_groups())
      joined.insert(joined.end(), group.begin(), group.end());
    return joined;
  }();
  return all;
}

DType draw_float(Random& random) { return random.pick({DType::f32, DType::f16, DType::bf16}); }

DType draw_float(Random& random, DType usual) { return random.coin() ? usual : draw_float(random); }

DType draw_optional(Random& random, DType usual) {
  return random.integer(0, 3) == 0 ? DType::none : draw_float(random, usual);
}

Array draw_like(Random& random, const Array& x, int64_t heads, int64_t width) {
  return bell_array(random, draw_float(random, x.type()),
                    {x.shape[kBatchAxis], x.shape[kTokenAxis], heads, width});
}

Array draw_like(Random& random, const Array& x) {
  return draw_like(random, x, x.shape[kHeadAxis], x.width());
}

Shape draw_shape(Random& random, int64_t min_width) {
  const int64_t width =
      random.pick({random.integer(1, 130), random.integer(1, 130),
                   random.pick<int64_t>({64, 80, 96, 128, 256, 513, 769, 896, 1024}),
                   random.pick<int64_t>({1025, 2050, 3584, 4096, 8200, 16390})});
  return draw_rows(random, std::max(min_width, width));
}

Shape draw_aligned_shape(Random& random) {
  return draw_rows(
      random, random.pick({8 * random.integer(1, 40), int64_t{8} << random.integer(0, 7),
                           random.pick<int64_t>({1032, 3072, 8192, 8208, 16384, 16400, 20480})}));
}

}  // namespace mortar::tools

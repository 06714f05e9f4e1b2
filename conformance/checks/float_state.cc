// A host's floating-point state changes no result, and a call leaves it as it was.
#include <cfenv>

#include "checks/suite.h"
#include "core/float_state.h"

namespace mortar::tools {
namespace {

// While it lives, this thread and those that it starts round up and flush subnormals.
class OddState {
 public:
  OddState() {
    std::fesetround(FE_UPWARD);
    std::feclearexcept(FE_ALL_EXCEPT);
    core::FloatState flushing = core::FloatState::current();
#if defined(__x86_64__)
    flushing.mxcsr |= 0x8040;  // FTZ and DAZ
#elif defined(__aarch64__)
    flushing.controls |= 0x1080000;  // FZ and FZ16
#endif
    flushing.install();
  }
  ~OddState() { std::fesetenv(FE_DFL_ENV); }
  OddState(const OddState&) = delete;
  OddState& operator=(const OddState&) = delete;

  static bool is_intact() {
    const bool no_flag_is_raised = std::fetestexcept(FE_ALL_EXCEPT) == 0;
    const volatile float tiny = 1e-20F;
    const volatile float one = 1;
    const bool flushes = tiny * tiny * 1e30F == 0;
    return no_flag_is_raised && flushes && one + tiny > one;
  }
};

void any_state(Trial& trial, const Family& family) {
  for (const double deviation : {1.0, 1e-39}) {
    const Array x = bell_array(trial.random, DType::f32, {1, 40, 4, 256}, deviation);
    const Problem problem = family.draw(trial.random, x);
    const Arrays want = problem.solve(trial.device);
    {
      const OddState odd;
      problem.run(Context({trial.device.device(), trial.device.isa(), 2}));
      expect(OddState::is_intact(), "the state changed");
    }
    expect_same_bits(problem.outputs, want, problem.describe());
  }
}

void a_rope_in_any_state(Trial&) {
  const RopeOptions yarn{
      .head_dim = 64,
      .scaling = R"({"type": "yarn", "factor": 3.3, "original_max_position_embeddings": 4096})"};
  const Rope rope = [&] {
    const OddState odd;
    const Rope made(yarn);
    expect(OddState::is_intact(), "the state changed");
    return made;
  }();
  expect(std::ranges::equal(rope.frequencies(), Rope(yarn).frequencies()),
         "the frequencies differ");
}

void add_float_state_checks(Suite& suite) {
  suite.add_each("N6 any floating-point state", any_state, Applies::to_simd);
  suite.add("N6 a rope made in any floating-point state", a_rope_in_any_state, Applies::to_simd);
}
const Checks kFloatStateChecks(add_float_state_checks);

}  // namespace
}  // namespace mortar::tools

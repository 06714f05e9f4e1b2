#include "checker.h"

#include <algorithm>

namespace {

constexpr int64_t kBlock = 32;
constexpr int64_t kBufferBytes = 192 * 1024;
constexpr int64_t kUsableBytes = 184 * 1024;  // PTO's templates keep the rest for themselves
constexpr int kScalar = static_cast<int>(Pipe::scalar), kLoad = static_cast<int>(Pipe::load);

bool apart(Lanes a, Lanes b) { return a.end() <= b.address || b.end() <= a.address; }

}  // namespace

Checker::Checker(std::optional<Link> broken)
    : broken_(broken), blocks_(kBufferBytes / kBlock), poisoned_(kBufferBytes, 1) {}

void Checker::require(bool holds, const char* fault) {
  if (!holds && fault_.empty()) fault_ = std::string(name_) + ": " + fault;
}

void Checker::issue(Pipe pipe, const char* name) {
  pipe_ = static_cast<int>(pipe);
  name_ = name;
  ++issued_[pipe_];
  known_[kScalar][kScalar] = issued_[kScalar];  // scalar code alone keeps its own order
  if (pipe != Pipe::vector) return;
  // The vector pipe does not know of the latest loads, which were issued before this instruction.
  if (known_[pipe_][kLoad] < issued_[kLoad]) overlapped_loads_ += unseen_loads_;
  unseen_loads_ = 0;
}

void Checker::post(Pipe from, Pipe to, int event) {
  name_ = "set_flag";
  const int source = static_cast<int>(from), target = static_cast<int>(to);
  Flag& flag = flags_[{source, target, event}];
  require(!flag.posted && known_[source][target] >= flag.taken_at,
          "a hazard: the flag may still be set from last time");
  flag.posted = known_[source];
  (*flag.posted)[source] = issued_[source];
}

void Checker::await(Pipe from, Pipe to, int event) {
  name_ = "wait_flag";
  const int target = static_cast<int>(to);
  Flag& flag = flags_[{static_cast<int>(from), target, event}];
  require(flag.posted.has_value(), "nothing sets the flag, so the core hangs");
  if (flag.posted && broken_ != Link{from, to}) {
    std::ranges::transform(known_[target], *flag.posted, known_[target].begin(), std::ranges::max);
  }
  flag = {std::nullopt, ++issued_[target]};
}

void Checker::barrier(Pipe pipe) {
  const int index = static_cast<int>(pipe);
  if (broken_ != Link{pipe, pipe}) known_[index][index] = issued_[index];
}

void Checker::barrier_of_all() { known_.fill(issued_); }

void Checker::touch(Lanes lanes, bool writes) {
  require(pipe_ == kScalar || lanes.address % kBlock == 0, "a tile is not aligned to 32 bytes");
  require(lanes.count > 0, "a tile is empty");
  require(lanes.end() <= kUsableBytes, "a tile reaches the last 8 KiB, which are PTO's");
  for (int64_t at = lanes.address / kBlock; at * kBlock < lanes.end(); ++at) {
    Block& block = blocks_.at(at);
    for (int other = 0; other < 4; ++other) {
      const auto is_done = [&](int64_t time) {
        return time <= known_[pipe_][other] || (other == pipe_ && time == issued_[pipe_]);
      };
      require(is_done(block.written[other]), "a hazard: an earlier write may not be done");
      require(!writes || is_done(block.read[other]), "a hazard: an earlier read may not be done");
    }
    (writes ? block.written : block.read)[pipe_] = issued_[pipe_];
  }
}

void Checker::poison(Lanes lanes, bool poisoned) {
  std::fill(poisoned_.begin() + lanes.address, poisoned_.begin() + lanes.end(), poisoned);
}

bool Checker::is_poisoned(Lanes lanes) const {
  return std::any_of(poisoned_.begin() + lanes.address, poisoned_.begin() + lanes.end(),
                     std::identity());
}

void Checker::check_transfer(const Burst& burst) {
  const int64_t gap = burst.stride - burst.first.size * burst.first.count;
  require(gap >= 0 && gap <= UINT32_MAX, "the gap between rows does not fit the instruction");
}

void Checker::load(const Burst& burst, Lanes whole_tile) {
  issue(Pipe::load, "TLOAD");
  ++loads_;
  ++unseen_loads_;
  check_transfer(burst);
  poison(whole_tile);  // the simulator clears it, and a card does not
  for (int64_t row = 0; row < burst.rows; ++row) {
    touch(burst.row(row), true);
    poison(burst.row(row), false);
  }
}

void Checker::store(const Burst& burst) {
  issue(Pipe::store, "TSTORE");
  check_transfer(burst);
  for (int64_t row = 0; row < burst.rows; ++row) {
    touch(burst.row(row), false);
    require(!is_poisoned(burst.row(row)), "it stores scratch, or what was never written");
  }
}

void Checker::elementwise(const char* name, Lanes out, std::initializer_list<Lanes> inputs) {
  issue(Pipe::vector, name);
  for (const Lanes& in : inputs) {
    require(in.count == out.count, "the tiles differ in length");
    require(apart(in, out) || (in.address == out.address && in.size == out.size),
            "the output lies partly on an input");
    touch(in, false);
  }
  touch(out, true);
  if (std::ranges::none_of(inputs, [&](Lanes in) { return is_poisoned(in); })) {
    return poison(out, false);
  }
  for (int64_t lane = 0; lane < out.count; ++lane) {
    poison(out.at(lane),
           std::ranges::any_of(inputs, [&](Lanes in) { return is_poisoned(in.at(lane)); }));
  }
}

void Checker::copy(Lanes out, Lanes in) {
  elementwise("TMOV", out, {in});
  poison({out.end(), 1, (kBlock - out.end() % kBlock) % kBlock});  // a card copies whole blocks
}

void Checker::gather(Lanes out, Lanes in, Lanes indices, const int32_t* values, Lanes scratch) {
  issue(Pipe::vector, "TGATHER");
  require(apart(out, in) && apart(out, indices), "the output lies on an input");
  require(!is_poisoned(indices), "an index is scratch, or was never written");
  touch(in, false);
  touch(indices, false);
  touch(out, true);
  touch(scratch, true);
  poison(scratch);
  for (int64_t lane = 0; lane < out.count; ++lane) {
    const bool inside = values[lane] >= 0 && values[lane] < in.count;
    require(inside, "an index is outside the source");
    poison(out.at(lane), !inside || is_poisoned(in.at(values[lane])));
  }
}

void Checker::get(Lanes lane) {
  issue(Pipe::scalar, "GetValue");
  touch(lane, false);
  require(!is_poisoned(lane), "it reads scratch, or what was never written");
}

void Checker::set(Lanes lane) {
  issue(Pipe::scalar, "SetValue");
  touch(lane, true);
  poison(lane, false);
}

const std::string& Checker::finish() {
  name_ = "the kernel's end";
  for (const auto& [pipes, flag] : flags_) require(!flag.posted, "a flag is left set");
  require(known_[kScalar] == issued_, "a hazard: a pipe may still be running");
  return fault_;
}

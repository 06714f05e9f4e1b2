// Follows one core's instructions, and finds what would go wrong on a 910B although the simulator,
// which runs each to its end before the next, gives the right numbers.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

enum class Pipe { scalar, vector, load, store };

// Elements in the unified buffer.
struct Lanes {
  int64_t address;
  int64_t size;  // of one
  int64_t count;

  int64_t end() const { return address + size * count; }
  Lanes at(int64_t lane) const { return {address + lane * size, size, 1}; }
};

// The rows of a transfer. Distances are in bytes.
struct Burst {
  Lanes first;
  int64_t rows;
  int64_t pitch;   // in the buffer
  int64_t stride;  // in global memory

  Lanes row(int64_t index) const {
    return {first.address + index * pitch, first.size, first.count};
  }
};

class Checker {
 public:
  // To plant a fault: waits between these pipes do nothing. A pipe twice means its barriers.
  using Link = std::pair<Pipe, Pipe>;
  explicit Checker(std::optional<Link> broken = {});

  void post(Pipe from, Pipe to, int event);
  void await(Pipe from, Pipe to, int event);
  void barrier(Pipe pipe);
  void barrier_of_all();

  void load(const Burst& burst, Lanes whole_tile);
  void store(const Burst& burst);
  void elementwise(const char* name, Lanes out, std::initializer_list<Lanes> inputs);
  void copy(Lanes out, Lanes in);
  void gather(Lanes out, Lanes in, Lanes indices, const int32_t* values, Lanes scratch);
  void get(Lanes lane);
  void set(Lanes lane);

  // The first fault, or "".
  const std::string& finish();

  // How many loads were issued, and how many of them nothing kept apart from vector arithmetic.
  int loads() const { return loads_; }
  int overlapped_loads() const { return overlapped_loads_; }

 private:
  // A vector clock: for each pipe, how many of its instructions are known to be done.
  using Clock = std::array<int64_t, 4>;

  // When each pipe last touched 32 bytes.
  struct Block {
    Clock read, written;
  };

  struct Flag {
    std::optional<Clock> posted;
    int64_t taken_at = 0;  // on the pipe that waits
  };

  void issue(Pipe pipe, const char* name);
  void require(bool holds, const char* fault);
  void touch(Lanes lanes, bool writes);
  void check_transfer(const Burst& burst);
  void poison(Lanes lanes, bool poisoned = true);
  bool is_poisoned(Lanes lanes) const;

  std::optional<Link> broken_;
  Clock issued_{};
  std::array<Clock, 4> known_{};  // by each pipe
  std::map<std::array<int, 3>, Flag> flags_;
  std::vector<Block> blocks_;
  std::vector<uint8_t> poisoned_;  // for each byte: never written, or scratch, or made from those
  int pipe_ = 0;                   // these two are of the current instruction
  const char* name_ = "";
  std::string fault_;
  int loads_ = 0;
  int unseen_loads_ = 0;  // issued since the last vector instruction or wait for loads
  int overlapped_loads_ = 0;
};

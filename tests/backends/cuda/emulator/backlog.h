// The work that streams have been given. None runs before something waits for it, and then only
// what CUDA orders ahead of that wait. So a missing wait always sees old values.
#pragma once

#include <cstdint>
#include <functional>

namespace mortar::emulator {

// A stream's place in the order, which its work keeps after the stream is destroyed.
struct Track {
  uint64_t number;
  bool blocks;  // it takes turns with the legacy default stream

  bool operator==(const Track&) const = default;
};

constexpr Track kLegacyTrack{0, true};

Track new_track(bool blocks);

void defer(Track track, std::function<void()> work);
void finish(Track track);
void finish_all();

}  // namespace mortar::emulator

// Runs the decode loop of decoder.h on threads of its own.
#include <thread>

#include "decoder.h"

int main() try {
  using decode::Decoder, decode::kThreads;
  Decoder decoder;
  {
    std::array<std::jthread, kThreads> threads;
    for (int64_t i = 0; i < kThreads; ++i) threads[i] = std::jthread(&Decoder::work, &decoder, i);
  }
  decoder.report();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

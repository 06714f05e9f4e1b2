// generate MODEL.pte LOGITS_FILE STEPS TOKEN...
// Decodes greedily, with no PyTorch. Writes each step's logits as f32, and prints the new tokens
// and then the calls that ran on Mortar.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "mortar/executorch.h"

int main(int count, char** words) {
  if (count < 5) return 2;
  mortar_executorch_register();
  executorch::extension::Module model(words[1]);
  std::ofstream file(words[2], std::ios::binary);
  std::vector<int64_t> tokens;
  for (int i = 4; i < count; ++i) tokens.push_back(std::stoll(words[i]));

  for (int steps = std::stoi(words[3]); steps > 0; --steps) {
    const auto ids = executorch::extension::from_blob(
        tokens.data(), {1, static_cast<int>(tokens.size())}, executorch::aten::ScalarType::Long);
    const auto results = model.forward(ids);
    if (!results.ok()) return 1;
    const executorch::aten::Tensor logits = results->front().toTensor();
    const auto last =
        std::span(logits.const_data_ptr<float>(), logits.numel()).last(logits.size(2));
    file.write(reinterpret_cast<const char*>(last.data()),
               static_cast<std::streamsize>(last.size_bytes()));
    tokens.push_back(std::ranges::max_element(last) - last.begin());
    std::cout << tokens.back() << (steps > 1 ? ' ' : '\n');
  }
  for (int32_t i = 0; const char* name = mortar_executorch_operator_name(i); ++i) {
    if (mortar_executorch_calls(i) > 0)
      std::cout << name << ' ' << mortar_executorch_calls(i) << '\n';
  }
}

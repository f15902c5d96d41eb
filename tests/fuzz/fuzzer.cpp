// libFuzzer's entry point. BERTH_FUZZ_TARGET names the target.

#include "targets.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t bytes) {
  static auto const* const target =
      std::ranges::find(fuzz::targets, std::getenv("BERTH_FUZZ_TARGET"), &fuzz::target::name);
  target->parse({reinterpret_cast<char const*>(data), bytes});
  return 0;
}

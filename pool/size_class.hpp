#pragma once

#include "platform/bytes.hpp"

namespace berth::core {

/// Larger blocks go straight back to the heap, so that where they land does not depend on a cache's history.
inline constexpr std::size_t largest_small_block = MiB;

/// Sizes step by a granule up to 4 KiB, and then by an eighth of each power of two.
struct size_class {
  unsigned index;
  std::size_t bytes;
};

/// The smallest class that holds `bytes`. Requires 0 < bytes <= max_bytes.
constexpr size_class classify(std::size_t bytes) noexcept {
  unsigned const step = floor_log2((bytes - 1) | 8 * granule) - 3;
  auto const steps = static_cast<unsigned>((bytes - 1) >> step);
  return {(step - floor_log2(granule)) * 8 + steps, std::size_t{steps + 1} << step};
}

inline constexpr unsigned small_class_count = classify(largest_small_block).index + 1;

constexpr std::size_t bytes_of_class(unsigned index) noexcept {
  return index < 8 ? (index + 1) * granule : (index % 8 + 9) * granule << (index / 8 - 1);
}

/// What a request takes from the heap.
constexpr std::size_t rounded_size(std::size_t bytes) noexcept {
  return bytes <= largest_small_block ? classify(bytes).bytes : round_up(bytes, host_page);
}

}  // namespace berth::core

#pragma once

#include <berth/berth.h>
#include <berth/detail/interface/format.hpp>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace berth {

/// A pool at one instant. With several threads, the peaks of requested and used bytes are exact only to within what
/// the threads' caches hold. Pending device memory is an estimate, and its peak is sampled.
struct pool_statistics {
  std::size_t requested_bytes = 0;  ///< Live, as the callers asked for it.
  std::size_t peak_requested_bytes = 0;
  std::size_t used_bytes = 0;  ///< Live, after rounding.
  std::size_t peak_used_bytes = 0;
  std::size_t pending_bytes = 0;  ///< Freed, but still tied to a stream, a graph or the next fence.
  std::size_t peak_pending_bytes = 0;
  std::size_t reserved_bytes = 0;  ///< Taken from the driver: used, pending and free.
  std::size_t peak_reserved_bytes = 0;
  std::size_t largest_free_block = 0;  ///< Outside the caches.
  std::uint64_t allocations = 0;
  std::uint64_t frees = 0;
  std::uint64_t driver_calls = 0;  ///< Slabs, pages and mappings made or released, and events recorded.
  std::uint64_t waits = 0;         ///< Times that the pool made any of the program's threads wait for the device.
  std::uint64_t pageable_fallbacks = 0;  ///< Blocks that pool_options::pageable_fallback has given.
};

namespace detail {

inline std::string format_statistics(pool_statistics const& statistics) {
  auto const format_size = [](std::size_t bytes) {
    char text[16] = "";
    berth_format_size(bytes, text, sizeof text);
    return std::string{text};
  };
  auto const format_row = [&format_size](char const* name, std::size_t bytes, std::size_t peak_bytes) {
    return name + format_size(bytes) + " (peak " + format_size(peak_bytes) + ")\n";
  };
  std::string text = format_row("requested: ", statistics.requested_bytes, statistics.peak_requested_bytes);
  text += format_row("used:      ", statistics.used_bytes, statistics.peak_used_bytes);
  text += format_row("pending:   ", statistics.pending_bytes, statistics.peak_pending_bytes);
  text += format_row("reserved:  ", statistics.reserved_bytes, statistics.peak_reserved_bytes);
  text += "largest free block: " + format_size(statistics.largest_free_block);
  text +=
      "\nallocations: " + std::to_string(statistics.allocations) + ", frees: " + std::to_string(statistics.frees);
  text +=
      ", driver calls: " + std::to_string(statistics.driver_calls) + ", waits: " + std::to_string(statistics.waits);
  if (statistics.pageable_fallbacks != 0)
    text += ", pageable fallbacks: " + std::to_string(statistics.pageable_fallbacks);
  return text + '\n';
}

}  // namespace detail

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             pool_statistics const& statistics) {
  return out << detail::format_statistics(statistics).c_str();
}

}  // namespace berth

#ifdef __cpp_lib_format
/// Formats the same text as operator<<.
template <>
struct std::formatter<berth::pool_statistics> : std::formatter<std::string_view> {
  template <class Context>
  auto format(berth::pool_statistics const& statistics, Context& context) const {
    return std::formatter<std::string_view>::format(berth::detail::format_statistics(statistics), context);
  }
};
#endif

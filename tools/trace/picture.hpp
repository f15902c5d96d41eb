#pragma once

#include "replay.hpp"

#include <array>
#include <string>
#include <vector>

namespace berth::trace {

/// One kind of memory in a trace, reduced to a size that does not depend on the trace's length.
struct picture {
  static constexpr std::size_t columns = 450, dust_columns = 225, dust_rows = 90;
  static constexpr std::size_t most_blocks = 2500, most_named = 8;

  struct lifetime {
    live_block block;
    std::size_t died = 0;
  };

  struct column {
    std::size_t live_bytes = 0, reserved_bytes = 0;  ///< The most among its events.
    std::optional<std::uint64_t> nanoseconds;
  };

  std::string kind;
  std::size_t events = 0, peak_event = 0;
  std::size_t peak_live_bytes = 0, peak_reserved_bytes = 0, address_bytes = 0;
  std::optional<std::size_t> misfit_event;
  std::vector<column> curve;
  std::vector<lifetime> blocks;  ///< Those with the largest area.
  std::vector<lifetime> named;   ///< The largest at the peak, largest first.
  std::size_t blocks_at_peak = 0;
  std::map<std::uintptr_t, std::size_t> offsets{
      {0, 0}};                                       ///< Where each range or slab starts, with the gaps left out.
  std::vector<std::array<bool, dust_columns>> dust;  ///< For each band of addresses, when it held any other block.

  std::size_t offset_of(std::uintptr_t address) const;
};

/// Reads the trace twice. An empty `kind` means the one with the highest peak.
picture make_picture(std::string const& path, std::string kind, std::size_t limit);

void write_svg(std::ostream& out, picture const& drawn, std::string const& title);

}  // namespace berth::trace

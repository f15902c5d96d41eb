#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace berth::trace {

/// A whole number as a program or a spreadsheet writes it: 1024, 0x400, 1,024, 1 024, 1024.00 or 1.024E+03. Nothing
/// if it is negative or ambiguous, or has lost digits. `delimiter` tells whether a comma may be a decimal point.
std::optional<std::uint64_t> parse_whole_number(std::string_view text, char delimiter);

}  // namespace berth::trace

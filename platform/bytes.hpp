#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace berth::core {

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;
/// No machine has more, and rounding a size below it cannot overflow.
inline constexpr std::size_t max_bytes = std::size_t{1} << 56;
inline constexpr std::size_t unlimited = SIZE_MAX;
/// Every block starts on a multiple of this, as cudaMalloc's do. Textures need it.
inline constexpr std::size_t granule = 512;
/// The smallest page of any host, and the alignment that direct I/O needs.
inline constexpr std::size_t host_page = 4 * KiB;

/// The pool computes with addresses, and never touches what lies there. Zero stands for none.
using address = std::uintptr_t;

inline address to_address(void const* pointer) noexcept { return reinterpret_cast<address>(pointer); }
inline void* to_pointer(address at) noexcept { return reinterpret_cast<void*>(at); }

struct extent {
  address start = 0;
  std::size_t bytes = 0;

  address end() const noexcept { return start + bytes; }
  bool contains(address at) const noexcept { return at - start < bytes; }
  bool overlaps(extent const& other) const noexcept { return start < other.end() && other.start < end(); }
};

/// Requires a power of two for `step`.
constexpr std::size_t round_up(std::size_t bytes, std::size_t step) noexcept {
  return (bytes + step - 1) & ~(step - 1);
}

/// Requires value > 0.
constexpr unsigned floor_log2(std::size_t value) noexcept {
  return 63U - static_cast<unsigned>(__builtin_clzll(value));
}

/// Spreads addresses, whose low bits are alike, over 2^bits values. Requires 0 < bits < 64.
constexpr std::size_t hash_to_bits(address at, unsigned bits) noexcept {
  return at * 0x9E37'79B9'7F4A'7C15U >> (64 - bits);
}

/// A size for people to read, such as "1.5 GiB".
std::string readable(std::size_t bytes);

/// In hexadecimal, such as "0x7f00".
std::string format_address(address value);

/// Reads "8GiB", "1.5 GB", "512m" or, where `whole` is not zero, "50%" of it.
std::optional<std::size_t> parse_size(std::string_view text, std::size_t whole);

std::string_view without_spaces(std::string_view text) noexcept;

/// Whether `text` is `lower_case` in any letter case, with or without spaces around it.
bool spells(std::string_view text, std::string_view lower_case) noexcept;

}  // namespace berth::core

#include "platform/bytes.hpp"

#include <algorithm>
#include <charconv>

namespace berth::core {
namespace {

/// The bytes in one `unit`, or zero. K, Ki and KiB are 1024 bytes; KB is 1000.
long double bytes_in(std::string_view unit) noexcept {
  if (unit.empty() || spells(unit, "b")) return 1;
  std::size_t const power = std::string_view{"kKmMgGtT"}.find(unit.front());
  if (power == std::string_view::npos || unit.find(' ') != std::string_view::npos) return 0;
  unit.remove_prefix(1);
  bool const is_binary = unit.empty() || spells(unit, "i") || spells(unit, "ib");
  if (!is_binary && !spells(unit, "b")) return 0;
  long double bytes = 1;
  for (std::size_t i = 0; i <= power / 2; ++i) bytes *= is_binary ? 1024 : 1000;
  return bytes;
}

}  // namespace

std::string readable(std::size_t bytes) {
  if (bytes < KiB) return std::to_string(bytes) + " B";
  unsigned const unit = floor_log2(bytes) / 10;
  std::size_t const tenths = ((bytes >> (unit * 10 - 10)) * 10 + 512) / 1024;
  return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + " " + " KMGTPE"[unit] + "iB";
}

std::string format_address(address value) {
  char digits[2 * sizeof value];
  return "0x" + std::string{digits, std::to_chars(std::begin(digits), std::end(digits), value, 16).ptr};
}

std::optional<std::size_t> parse_size(std::string_view text, std::size_t whole) {
  text = without_spaces(text);
  long double digits = 0;
  long double scale = 1;
  bool any_digit = false;
  for (bool in_fraction = false; !text.empty(); text.remove_prefix(1)) {
    if (text.front() == '.' && !in_fraction) {
      in_fraction = true;
      continue;
    }
    if (text.front() < '0' || text.front() > '9') break;
    digits = digits * 10 + (text.front() - '0');
    if (in_fraction) scale *= 10;
    any_digit = true;
  }
  text = without_spaces(text);
  bool const percent = text == "%";
  long double const unit = percent ? static_cast<long double>(whole) : bytes_in(text);
  long double const bytes = digits * unit / (percent ? scale * 100 : scale);
  bool const splits_a_byte = unit == 1 && scale != 1;
  if (!any_digit || unit == 0 || splits_a_byte || !(bytes <= (percent ? whole : max_bytes))) return std::nullopt;
  return static_cast<std::size_t>(bytes);
}

std::string_view without_spaces(std::string_view text) noexcept {
  auto const is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

bool spells(std::string_view text, std::string_view lower_case) noexcept {
  text = without_spaces(text);
  return std::equal(text.begin(), text.end(), lower_case.begin(), lower_case.end(), [](char any, char lower) {
    return (any >= 'A' && any <= 'Z' ? any - 'A' + 'a' : any) == lower;
  });
}

}  // namespace berth::core

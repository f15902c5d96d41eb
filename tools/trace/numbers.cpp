#include "numbers.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <regex>
#include <string>

namespace berth::trace {

namespace {

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
  std::uint64_t value = 0;
  auto const [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional{value} : std::nullopt;
}

std::string digits_of(std::string text) {
  text.erase(std::remove_if(text.begin(), text.end(), [](unsigned char each) { return std::isdigit(each) == 0; }),
             text.end());
  return text;
}

}  // namespace

std::optional<std::uint64_t> parse_whole_number(std::string_view text, char delimiter) {
  if (auto const plain = parse_digits(text, 10)) return plain;
  if (text.substr(0, 2) == "0x" || text.substr(0, 2) == "0X") return parse_digits(text.substr(2), 16);
  if (text.size() > 48) return std::nullopt;

  static std::regex const grouped{
      "\\+?(\\d+|\\d{1,3}(?:(?:[ ,.']|\xC2\xA0|\xE2\x80\xAF|\xE2\x80\x99)\\d{3})+)(?:[.,]00?)?"};
  static std::regex const scientific{R"((\d)[.,]?(\d*)[eE]\+?(\d{1,2}))"};
  std::string const copy{text};
  std::smatch parts;
  if (std::regex_match(copy, parts, grouped)) {
    std::size_t const point = copy.find_first_of(delimiter == ',' ? "." : ".,");
    bool const may_be_decimals = point <= 3 && copy.substr(point + 1) == "000";
    return may_be_decimals ? std::nullopt : parse_digits(digits_of(parts[1]), 10);
  }
  if (!std::regex_match(copy, parts, scientific)) return std::nullopt;
  std::string const digits = parts.str(1) + parts.str(2);
  std::size_t const whole = std::stoul(parts[3]) + 1;
  if (whole > digits.size() || digits.find_first_not_of('0', whole) != std::string::npos) return std::nullopt;
  return parse_digits(digits.substr(0, whole), 10);
}

}  // namespace berth::trace

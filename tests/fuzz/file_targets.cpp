// What berth-trace reads, and the sizes in options and environment variables.

#include "targets.hpp"

#include "platform/bytes.hpp"
#include "platform/os/descriptor.hpp"
#include "tools/trace/picture.hpp"
#include "tools/trace/snapshot.hpp"

#include <sys/mman.h>

#include <fstream>
#include <sstream>

namespace fuzz {
namespace {

/// Calls parse(path, output) with a file that holds `input`.
template <class Parse>
bool parse_file(std::string_view input, Parse parse) try {
  berth::core::descriptor const file{memfd_create("input", MFD_CLOEXEC)};
  std::string const path = "/proc/self/fd/" + std::to_string(file.number());
  std::ofstream{path, std::ios::binary} << input;
  std::ostringstream output;
  parse(path, output);
  return true;
} catch (berth::trace::bad_trace const&) {
  return false;
}

}  // namespace

bool parse_trace(std::string_view input) {
  return parse_file(input, [](std::string const& path, std::ostream& output) {
    constexpr std::size_t tight_limit = 64 * berth::core::MiB;
    berth::trace::print(output, berth::trace::replay(path, tight_limit), tight_limit);
    berth::trace::write_svg(output, berth::trace::make_picture(path, "", berth::core::unlimited), "title");
  });
}

bool parse_snapshot(std::string_view input) {
  return parse_file(input, [](std::string const& path, std::ostream& output) {
    auto const snapshots = berth::trace::read_snapshot(path);
    berth::trace::print(output, snapshots, 10, 8);
    berth::trace::write_svg(output, snapshots, "title");
  });
}

bool parse_size(std::string_view input) {
  auto const bytes = berth::core::parse_size(input, 80 * berth::core::GiB);
  if (!bytes) return false;
  if (*bytes > berth::core::max_bytes || berth::core::parse_size(std::to_string(*bytes), 0) != bytes)
    throw std::logic_error{"parse_size returned " + std::to_string(*bytes) + ", which it does not accept"};
  return true;
}

}  // namespace fuzz

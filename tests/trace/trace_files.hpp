#pragma once

#include "../rig/rig.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

namespace rig {

inline std::string trace_tool() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "tools/berth-trace";
}

inline doctest::skip needs_trace_tool() { return doctest::skip(!std::filesystem::exists(trace_tool())); }

inline outcome run_trace_tool(std::string const& arguments) { return run("'" + trace_tool() + "' " + arguments); }

inline std::string contents_of(std::string const& path) {
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return text.str();
}

inline std::size_t occurrences(std::string const& part, std::string const& text) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace rig

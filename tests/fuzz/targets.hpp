#pragma once

#include <string_view>

/// Each target gives arbitrary bytes to a parser, and returns whether that accepted them. A clear rejection is no
/// failure. Anything else throws, crashes or hangs.
namespace fuzz {

bool parse_trace(std::string_view input);
bool parse_snapshot(std::string_view input);
bool parse_size(std::string_view input);
bool parse_messages(std::string_view input);

struct target {
  std::string_view name;  ///< Also that of its directory in the corpus.
  bool (*parse)(std::string_view input);
};

inline constexpr target targets[] = {
    {"trace", parse_trace}, {"snapshot", parse_snapshot}, {"size", parse_size}, {"messages", parse_messages}};

}  // namespace fuzz

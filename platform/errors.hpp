#pragma once

#include <stdexcept>
#include <string>

namespace berth::core {

enum class vendor { none, cuda, hip, openmp };

/// A GPU runtime failed for a reason other than lack of memory.
class runtime_failure : public std::runtime_error {
 public:
  /// `doing` completes "berth: cannot ...".
  runtime_failure(vendor runtime, int code, std::string const& doing)
      : std::runtime_error("berth: cannot " + doing), runtime_(runtime), code_(code) {}

  vendor runtime() const noexcept { return runtime_; }
  int code() const noexcept { return code_; }

 private:
  vendor runtime_;
  int code_;
};

/// For a call that must not fail, such as a free: runs `work`, and says whether it went through.
template <class Work>
bool succeeds(Work const& work) noexcept {
  try {
    work();
    return true;
  } catch (std::exception const&) {
    return false;
  }
}

/// Runs `work` again if it throws, and returns whether either attempt completed. Requires that it can be repeated.
template <class Work>
bool try_invoke_twice(Work const& work) noexcept {
  return succeeds(work) || succeeds(work);  // NOLINT(misc-redundant-expression)
}

/// A map's node, made ahead of time so that its insertion cannot fail.
template <class Map>
Map::node_type make_node() {
  Map map;
  return map.extract(map.try_emplace({}).first);
}

/// For validate(): throws std::logic_error that names the invariant, unless it holds.
inline void require_invariant(bool holds, char const* invariant) {
  if (!holds)
    throw std::logic_error{std::string{"berth: a pool is corrupt. It should hold that "} + invariant + "."};
}

}  // namespace berth::core

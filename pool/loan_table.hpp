#pragma once

#include "platform/bytes.hpp"
#include "platform/capture.hpp"
#include "platform/completion.hpp"
#include "platform/os/threads.hpp"

#include <list>

namespace berth::core {

/// Freed blocks that a second stream or another process may still be using. Not thread-safe.
class loan_table {
 public:
  using completion_list = std::vector<std::shared_ptr<completion>>;

  struct entry {
    extent block;
    completion_list awaited;
    /// What else it must outlast afterwards.
    graph_list graphs;
    bool needs_fence = false;
  };
  /// Entries are spliced in and out, so that neither can fail.
  using entry_list = std::list<entry>;

  void hold(entry_list freed) noexcept;

  // These two look at the `most` oldest blocks and the `most` newest, which are the likeliest to be back.

  std::vector<completion_list> awaited(std::size_t most);

  /// Removes those that are known to be back.
  entry_list take_returned(std::size_t most) noexcept;

  bool is_empty() const noexcept { return entries_.empty(); }
  std::size_t count() const noexcept { return entries_.size(); }
  std::size_t bytes() const noexcept { return bytes_; }

  /// When a block last came or went.
  clock::time_point last_change() const noexcept { return last_change_; }

  /// Throws std::logic_error unless the invariant holds. Adds each block to `places`.
  void validate(std::vector<extent>& places) const;

 private:
  template <class Visit>
  void visit_ends(std::size_t most, Visit visit);

  // Invariant: bytes_ is the sum over the entries, which are in the order of their frees.
  entry_list entries_;
  std::size_t bytes_ = 0;
  clock::time_point last_change_;
};

}  // namespace berth::core

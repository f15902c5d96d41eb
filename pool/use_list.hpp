#pragma once

#include "pool/pending_frees.hpp"

#include <algorithm>
#include <vector>

namespace berth::core {

/// The work that may still be using the free parts of one page or slab. Offsets are from its start, so they hold
/// at whichever address a page is mapped.
class use_list {
 public:
  void add(use latest, std::size_t from, std::size_t to, pending_frees const& pending) noexcept {
    if (entries_.size() != 1 || entries_.front().last.stream != latest.stream)
      return add_slowly(latest, from, to, pending);
    entry& own = entries_.front();
    bool const is_over = own.last.epoch != latest.epoch && pending.is_finished(own.last);
    own = {latest, is_over ? from : std::min(from, own.from), is_over ? to : std::max(to, own.to)};
  }

  /// Where the part ends that keeps `stream` from using [from, to), or zero if none does. A stream may follow its
  /// own work.
  std::size_t obstacle(std::size_t from, std::size_t to, std::uint64_t stream, pending_frees const& pending) const {
    if (unlisted_epoch_ != 0 && !pending.is_epoch_finished(unlisted_epoch_)) return to;
    for (entry const& each : entries_) {
      if (each.last.stream != stream && each.from < to && from < each.to && !pending.is_finished(each.last))
        return each.to;
    }
    return 0;
  }

  /// Whether the uses have finished, leaving out what was freed after `epoch`.
  bool is_finished(pending_frees const& pending, std::uint64_t epoch = UINT64_MAX) const {
    if (!pending.is_epoch_finished(std::min(unlisted_epoch_, epoch))) return false;
    return std::all_of(entries_.begin(), entries_.end(), [&](entry const& each) {
      return pending.is_finished({each.last.stream, std::min(each.last.epoch, epoch)});
    });
  }

 private:
  struct entry {
    use last;
    std::size_t from, to;
  };

  [[gnu::noinline]] void add_slowly(use latest, std::size_t from, std::size_t to,
                                    pending_frees const& pending) noexcept {
    auto const is_over = [&pending](entry const& each) { return pending.is_finished(each.last); };
    entries_.erase(std::remove_if(entries_.begin(), entries_.end(), is_over), entries_.end());
    for (entry& each : entries_) {
      if (each.last.stream != latest.stream) continue;
      each = {latest, std::min(from, each.from), std::max(to, each.to)};
      return;
    }
    if (!succeeds([&] { entries_.push_back({latest, from, to}); })) unlisted_epoch_ = latest.epoch;
  }

  // Invariant: one entry for each stream, none for stream 0. It spans all of that stream's unfinished uses, and has
  // the latest one's epoch.
  std::vector<entry> entries_;
  // Of the last use that the host had no memory to list. That use blocks every offset.
  std::uint64_t unlisted_epoch_ = 0;
};

}  // namespace berth::core

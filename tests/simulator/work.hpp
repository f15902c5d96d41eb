#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace simulator {

struct timeline;

/// The first `count` pieces of a timeline's work.
struct point {
  std::shared_ptr<timeline> line;
  std::uint64_t count = 0;

  bool is_passed() const;
  /// Runs that work, and all that it waits for.
  void reach() const;
};

/// One stream's queue. It outlives the stream while anything refers to its work.
struct timeline : std::enable_shared_from_this<timeline> {
  std::deque<std::function<void()>> pending;
  std::uint64_t finished = 0;
  /// The unfinished work of other timelines that comes before whatever is queued next.
  std::vector<point> predecessors;

  point end() { return {shared_from_this(), finished + pending.size()}; }

  bool follows(point const& other) const {
    if (other.is_passed() || other.line.get() == this) return true;
    return std::any_of(predecessors.begin(), predecessors.end(),
                       [&](point const& each) { return each.line == other.line && each.count >= other.count; });
  }

  /// What an event recorded now stands for.
  std::vector<point> snapshot() {
    forget_passed();
    std::vector<point> all = predecessors;
    all.push_back(end());
    return all;
  }

  void wait_for(std::vector<point> const& event) {
    for (point const& each : event) {
      if (follows(each)) continue;
      predecessors.erase(std::remove_if(predecessors.begin(), predecessors.end(),
                                        [&](point const& known) { return known.line == each.line; }),
                         predecessors.end());
      predecessors.push_back(each);
      pending.emplace_back([each] { each.reach(); });
    }
  }

  void forget_passed() {
    predecessors.erase(std::remove_if(predecessors.begin(), predecessors.end(), std::mem_fn(&point::is_passed)),
                       predecessors.end());
  }
};

inline bool point::is_passed() const { return line == nullptr || line->finished >= count; }

inline void point::reach() const {
  while (!is_passed()) {
    auto const work = std::move(line->pending.front());
    work();
    line->pending.pop_front();
    ++line->finished;
  }
}

/// For each byte of storage, the last work that used it. Any two uses count as a conflict.
class use_history {
 public:
  /// Records a use by the last work on `user`, or by the host if that is null.
  /// False if it races with an earlier one.
  bool use(char const* start, std::size_t bytes, timeline* user) {
    char const* const end = start + bytes;
    bool is_ordered = true;
    auto each = uses_.upper_bound(start);  // The keys are the ends.
    while (each != uses_.end() && each->second.start < end) {
      auto const [old_start, old_work] = each->second;
      is_ordered = is_ordered && (user != nullptr ? user->follows(old_work) : old_work.is_passed());
      bool const keeps_tail = each->first > end;
      if (keeps_tail) each->second.start = end;
      each = keeps_tail ? uses_.end() : uses_.erase(each);
      if (old_start < start && !old_work.is_passed()) uses_[start] = {old_start, old_work};
    }
    if (user != nullptr) uses_[end] = {start, user->end()};
    return is_ordered;
  }

  void forget_passed() {
    for (auto each = uses_.begin(); each != uses_.end();)
      each = each->second.work.is_passed() ? uses_.erase(each) : std::next(each);
  }

 private:
  struct entry {
    char const* start;
    point work;
  };

  std::map<char const*, entry> uses_;
};

}  // namespace simulator

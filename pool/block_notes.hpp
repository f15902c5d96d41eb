#pragma once

#include "platform/bytes.hpp"
#include "platform/capture.hpp"
#include "platform/completion.hpp"

#include <array>
#include <unordered_map>

namespace berth::core {

/// What the free of a live block must know, beyond its size and the stream that it names.
struct block_note {
  static constexpr std::uint64_t no_stream = UINT64_MAX;

  /// The graphs that use it, which it must outlast.
  graph_list graphs;
  /// The one in whose capture it was allocated, or null.
  std::shared_ptr<graph_life> allocating_graph;
  /// The captures that its thread had open when it was allocated on a stream outside them. They cannot use it.
  graph_list unrelated_graphs;
  /// forked_children::get_fork_count() at its allocation.
  std::uint64_t fork_count = 0;
  /// Unless zero, a free is in its stream's order only if it names this one.
  std::uint64_t only_stream = 0;
  /// Streams that use it too, and will still be there at its free.
  std::vector<stream_order> other_streams;
  /// Each is done once another process has finished with it.
  std::vector<std::shared_ptr<completion>> loans;

  bool has_other_users() const noexcept { return only_stream != 0 || !other_streams.empty() || !loans.empty(); }
};

/// Notes on the few live blocks that need one. Every call but may_have() needs the pool's lock.
class block_notes {
 public:
  bool is_empty() const noexcept { return notes_.empty(); }

  bool has(address block) const noexcept { return notes_.count(block) != 0; }

  /// Null if the block has no note.
  block_note* find(address block) noexcept {
    auto const entry = notes_.find(block);
    return entry != notes_.end() ? &entry->second : nullptr;
  }

  /// Lets the fast path free other blocks. Requires that a note has been added, and that the caller has seen so.
  bool may_have(address block) const noexcept { return count_for(block).load(std::memory_order_relaxed) != 0; }

  /// The block's note, which is made if need be.
  block_note& operator[](address block) {
    if (counts_ == nullptr) counts_ = std::make_unique<count_table>();
    auto const [found, is_new] = notes_.try_emplace(block);
    if (is_new) change_count(block, +1);
    return found->second;
  }

  /// Removes the block's note and gives it, or else a blank one.
  block_note take(address block) noexcept {
    auto found = notes_.extract(block);
    if (found.empty()) return {};
    change_count(block, -1);
    return std::move(found.mapped());
  }

 private:
  static constexpr unsigned hash_bits = 11;
  using count_table = std::array<std::atomic<int>, 1U << hash_bits>;

  std::atomic<int>& count_for(address block) const noexcept { return (*counts_)[hash_to_bits(block, hash_bits)]; }
  void change_count(address block, int change) noexcept {
    count_for(block).store(count_for(block).load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  }

  // Invariant: each count is the number of notes whose address hashes to it.
  std::unique_ptr<count_table> counts_;
  std::unordered_map<address, block_note> notes_;
};

}  // namespace berth::core

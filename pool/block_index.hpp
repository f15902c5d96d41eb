#pragma once

#include "platform/bytes.hpp"

#include <vector>

namespace berth::core {

/// Where the blocks that have left the heap begin and end, for snapshots. A thread's cache hands them out again
/// unchanged, so the fast path need not know. Not thread-safe.
class block_index {
 public:
  struct entry {
    extent block;  ///< After rounding.
    void* stream = nullptr;
  };

  /// So that the next `more` calls of set() need no memory.
  void make_room(std::size_t more) {
    if (2 * (count_ + more) > table_.size()) resize(count_ + more);
  }

  void set(extent block, void* stream) {
    make_room(1);
    entry& found = table_[place_of(block.start)];
    count_ += found.block.start == 0 ? 1 : 0;
    found = {block, stream};
  }

  /// Requires a block that is in the index.
  void set_stream(address start, void* stream) noexcept { table_[place_of(start)].stream = stream; }

  /// Marks a block that is in the index as freed but not yet placed. Needs no host memory.
  void postpone(extent block) noexcept {
    set_stream(block.start, &postponed_tag_);
    postponed_bytes_ += block.bytes;
  }
  void end_postponement(extent block) noexcept {
    set_stream(block.start, nullptr);
    postponed_bytes_ -= block.bytes;
  }
  std::vector<extent> list_postponed() const;
  std::size_t get_postponed_bytes() const noexcept { return postponed_bytes_; }

  bool has(address start) const noexcept { return count_ != 0 && table_[place_of(start)].block.start != 0; }

  void erase(address start) noexcept {
    if (count_ == 0) return;
    std::size_t hole = place_of(start);
    if (table_[hole].block.start == 0) return;
    std::size_t const mask = table_.size() - 1;
    for (std::size_t next = (hole + 1) & mask; table_[next].block.start != 0; next = (next + 1) & mask) {
      if (((next - hash_to_bits(table_[next].block.start, bits_)) & mask) < ((next - hole) & mask)) continue;
      table_[hole] = table_[next];
      hole = next;
    }
    table_[hole] = {};
    --count_;
  }

  void shrink() { resize(count_); }

  /// In the order of their addresses.
  std::vector<entry> sorted() const;

 private:
  /// Of the entry, or of the gap where it would go.
  std::size_t place_of(address start) const noexcept {
    std::size_t place = hash_to_bits(start, bits_);
    while (table_[place].block.start != start && table_[place].block.start != 0)
      place = (place + 1) & (table_.size() - 1);
    return place;
  }

  void resize(std::size_t count);

  // Invariant: the table has 2^bits_ places or none, and at most half are filled. No gap lies between an entry and
  // the place of its hash. A standard map would double the time of an allocation from the heap.
  // postponed_bytes_ is the sum over the entries whose stream is the address of postponed_tag_.
  static inline char postponed_tag_ = 0;
  std::vector<entry> table_;
  std::size_t count_ = 0, postponed_bytes_ = 0;
  unsigned bits_ = 0;
};

}  // namespace berth::core

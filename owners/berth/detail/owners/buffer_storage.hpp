#pragma once

#include <berth/stream_ordered.hpp>

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <utility>

namespace berth::detail {

template <class Allocator>
using label_probe = typename Allocator::berth_is_tracked;

/// A buffer's one block, and how it changes size. Counts are in elements. A call that throws changes nothing.
template <class Allocator>
class buffer_storage {
  using T = typename Allocator::value_type;
  using pointer = typename std::allocator_traits<Allocator>::pointer;

 public:
  explicit buffer_storage(Allocator const& allocator) noexcept : allocator_(allocator) {}
  // NOLINTNEXTLINE(performance-move-constructor-init): a buffer that was moved from keeps its stream.
  buffer_storage(buffer_storage&& other) noexcept : allocator_(other.allocator_) { take_block_of(other); }
  buffer_storage& operator=(buffer_storage&& other) noexcept {
    if (this == &other) return *this;
    release();
    allocator_ = other.allocator_;
    take_block_of(other);
    return *this;
  }
  ~buffer_storage() { release(); }

  Allocator const& allocator() const noexcept { return allocator_; }
  T* data() const noexcept { return data_; }
  std::size_t capacity() const noexcept { return capacity_; }

  /// Makes room for `count`, and keeps the first `kept`. If `is_one_of_many`, later growth is made cheap.
  void grow(std::size_t count, std::size_t kept, bool is_one_of_many) {
    if (count <= capacity_) return;
    require_possible(count);
    if (capacity_ == 0) return replace(count, 0);
    std::size_t mapped = count;
    std::size_t copied = count;
    if (is_one_of_many) {
      // Mapping is cheap however often it is done, but copying is not.
      mapped = std::max(count, capacity_ < elements_in(16 * MiB) ? 2 * capacity_ : capacity_ + elements_in(MiB));
      copied = std::max(mapped, capacity_ + capacity_ / 2);
    }
    if (count <= promised_) mapped = std::min(mapped, promised_);
    if (!remap(data_, mapped, 0)) replace(copied, kept);
  }

  /// After this, growth up to `count` leaves data() alone.
  void promise(std::size_t count, std::size_t kept) {
    if (count <= std::max(capacity_, promised_)) return;
    require_possible(count);
    // Only a large block can be mapped.
    std::size_t const least = std::max(capacity_, elements_in(2 * MiB) + 1);
    if (count <= least) return replace(count, kept);
    if (capacity_ == 0 || !remap(data_, least, count)) {
      require_movable(count, kept);
      buffer_storage next{allocator_};
      if (!next.remap(nullptr, least, count)) next.allocate(count);
      copy_into(next, kept);
    }
    promised_ = count;
  }

  void shrink(std::size_t count) {
    if (count == 0) return release();
    if (count == capacity_) return;
    // What is little beside the rest is not worth a copy.
    if (!remap(data_, count, 0) && capacity_ - count > capacity_ / 16 && !predates_capture()) replace(count, count);
    promised_ = 0;
  }

 private:
  static constexpr std::size_t MiB = std::size_t{1} << 20;
  static constexpr std::size_t elements_in(std::size_t bytes) noexcept { return bytes / sizeof(T); }

  void require_possible(std::size_t count) const {
    if (count > allocator_.max_size()) throw std::length_error{"berth: a buffer cannot have so many elements."};
  }

  bool predates_capture() const {
    bool answer = false;
    check(berth_block_predates_capture(allocator_.resource().shared_pool().get(), data_, allocator_.stream(),
                                       &answer));
    return answer;
  }

  /// A captured copy would overwrite the new block with the old contents at each launch of the graph.
  void require_movable(std::size_t count, std::size_t kept) const {
    if (kept == 0 || !predates_capture()) return;
    throw std::logic_error{"berth::buffer: cannot grow from a capacity of " + std::to_string(capacity_) + " to " +
                           std::to_string(count) +
                           " elements during a graph capture that began after its allocation. "
                           "Call reserve() or reserve_addresses() before the capture."};
  }

  void allocate(std::size_t count) {
    data_ = raw(allocator_.allocate(count));
    capacity_ = count;
  }

  void replace(std::size_t count, std::size_t kept) {
    if (capacity_ == 0) return allocate(count);
    require_movable(count, kept);
    buffer_storage next{allocator_};
    next.allocate(count);
    copy_into(next, kept);
  }

  void copy_into(buffer_storage& next, std::size_t kept) {
    check(berth_stream_transfer(allocator_.stream(), next.data_, data_, kept * sizeof(T)));
    *this = std::move(next);
  }

  /// False, with nothing changed, if the pool cannot do it by mapping.
  bool remap(T* block, std::size_t count, std::size_t addresses) {
    auto const change = [&] {
      auto const& resource = allocator_.resource();
      void* result = nullptr;
      check(berth_remap_on(resource.shared_pool().get(), resource.bound().get(), block, capacity_ * sizeof(T),
                           count * sizeof(T), addresses * sizeof(T), &result));
      if (result != nullptr) data_ = static_cast<T*>(result), capacity_ = count;
      return result;
    };
    if constexpr (detects<label_probe, Allocator>) {
      return allocator_.berth_remap(block, count * sizeof(T), change) != nullptr;
    } else {
      return change() != nullptr;
    }
  }

  void release() noexcept {
    if (data_ != nullptr) allocator_.deallocate(pointer(data_), capacity_);
    data_ = nullptr;
    capacity_ = promised_ = 0;
  }

  void take_block_of(buffer_storage& other) noexcept {
    data_ = std::exchange(other.data_, nullptr);
    capacity_ = std::exchange(other.capacity_, 0);
    promised_ = std::exchange(other.promised_, 0);
  }

  // Invariant: data_ is null exactly when capacity_ is zero. The pool holds addresses for promised_ elements there.
  Allocator allocator_;
  T* data_ = nullptr;
  std::size_t capacity_ = 0, promised_ = 0;
};

}  // namespace berth::detail

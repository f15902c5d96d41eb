#pragma once

#include <berth/detail/owners/construct.hpp>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace berth::detail {

/// What was allocated and how to undo it. The library keeps it under the block's address, so the block can go from
/// one owner to another as a raw pointer.
class block_record {
 public:
  /// Destroys the objects, and frees the block.
  virtual ~block_record() = default;
};

/// What an owner knows of the block that it was made for, whatever type it has been converted to since.
class owned_block {
 public:
  owned_block() = default;
  owned_block(void* start, std::size_t bytes, location where, block_record const* record) noexcept
      : start_(start), bytes_(bytes), where_(where), record_(record) {}

  void* start() const noexcept { return start_; }
  location const& where() const noexcept { return where_; }

  /// Undoes the block that `pointer` names: this one, perhaps as a base, or another owner's that reset() was given.
  void dispose(void const volatile* pointer) noexcept {
    auto const* named = const_cast<void const*>(pointer);
    auto const offset = reinterpret_cast<std::uintptr_t>(named) - reinterpret_cast<std::uintptr_t>(start_);
    void* record = berth_owner_unregister(named, record_);
    if (record == nullptr && start_ != nullptr && offset <= bytes_)
      record = berth_owner_unregister(start_, record_);
    if (record == nullptr) {
      std::fputs("berth: this owner was given a raw pointer that it cannot free. Move whole owners instead.\n",
                 stderr);
      std::abort();
    }
    delete static_cast<block_record*>(record);
    start_ = nullptr;
  }

 private:
  void* start_ = nullptr;
  std::size_t bytes_ = 0;
  location where_;
  block_record const* record_ = nullptr;  // Only compared: another owner may have disposed of it.
};

inline namespace BERTH_KERNEL_NAMESPACE {

/// Allocator is for T.
template <class T, class Allocator>
class typed_record final : public block_record {
 public:
  typed_record(Allocator const& allocator, std::size_t count)
      : where_(location_of(allocator)), storage_(allocator, count), count_(count) {}
  typed_record(typed_record const&) = delete;
  typed_record& operator=(typed_record const&) = delete;

  ~typed_record() override {
    if constexpr (!std::is_trivially_destructible_v<T>) {
      if (is_filled_) destroy<Allocator>(where_, context_, storage_.get(), count_);
    }
  }

  /// Calls fill(location, first), which builds all the objects or none.
  template <class Fill>
  owned_block fill_with(Fill fill) {
    if (!std::is_trivially_destructible_v<T> && where_.is_cuda() && count_ != 0)
      context_ = where_.context_for(storage_.get());
    fill(where_, storage_.get());
    is_filled_ = true;
    return {storage_.get(), count_ * sizeof(T), where_, this};
  }

 private:
  location where_;
  scratch<Allocator> storage_;
  std::size_t count_;
  berth_context context_{};
  bool is_filled_ = false;
};

/// Allocates `count` objects, and calls fill(location, first). If that throws, the memory is freed.
template <class T, class Allocator, class Fill>
owned_block make_block(Allocator const& allocator, std::size_t count, Fill fill) {
  auto record =
      std::make_unique<typed_record<T, rebound<Allocator, T>>>(rebound_for_raw_memory<T>(allocator), count);
  owned_block const block = record->fill_with(fill);
  if (block.start() == nullptr) return block;
  check(berth_owner_register(block.start(), static_cast<block_record*>(record.get())));
  static_cast<void>(record.release());  // NOLINT(bugprone-unused-return-value): dispose() deletes it.
  return block;
}

}  // namespace BERTH_KERNEL_NAMESPACE
}  // namespace berth::detail

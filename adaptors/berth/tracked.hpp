#pragma once

#include <berth/detail/allocators/gpu_vector.hpp>
#include <berth/detail/interface/calls.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace berth {
namespace detail {

/// Keeps one of the library's labels open.
class open_label {
 public:
  explicit open_label(std::string_view text)
      : text_(text), handle_(checked(berth_label_open(text.data(), text.size()))) {}
  open_label(open_label const&) = delete;
  open_label& operator=(open_label const&) = delete;
  ~open_label() { berth_label_close(handle_); }

  std::string const& text() const noexcept { return text_; }
  berth_label* get() const noexcept { return handle_; }

 private:
  std::string text_;
  berth_label* handle_;
};

/// A share of one. It is never empty, so a move copies, and a container that was moved from keeps its label.
class label_share {
 public:
  explicit label_share(std::string_view text) : shared_(std::make_shared<open_label const>(text)) {}
  // NOLINTBEGIN(modernize-use-equals-default): nvcc would warn of the defaults.
  BERTH_HOST_ONLY_IN_PRACTICE label_share(label_share const& other) noexcept : shared_(other.shared_) {}
  BERTH_HOST_ONLY_IN_PRACTICE label_share& operator=(label_share const& other) noexcept {
    if (this != &other) shared_ = other.shared_;
    return *this;
  }
  BERTH_HOST_ONLY_IN_PRACTICE ~label_share() {}
  // NOLINTEND(modernize-use-equals-default)

  open_label const* operator->() const noexcept { return shared_.get(); }

 private:
  std::shared_ptr<open_label const> shared_;
};

/// Names this thread's calls in a trace for its own lifetime.
class labelled_calls {
 public:
  explicit labelled_calls(label_share const& label) noexcept : outer_(berth_label_calls(label->text().c_str())) {}
  labelled_calls(labelled_calls const&) = delete;
  labelled_calls& operator=(labelled_calls const&) = delete;
  ~labelled_calls() { berth_label_calls(outer_); }

 private:
  char const* outer_;
};

}  // namespace detail

/// As A, which may be any allocator, with its blocks counted under a label. The label also appears in BERTH_TRACE.
template <class A, class Pointers = detail::pointers_of<A>>
class tracked : public A {
  using traits = std::allocator_traits<A>;

 public:
  using is_always_equal = std::false_type;
  using propagate_on_container_move_assignment = std::is_move_assignable<A>;
  using propagate_on_container_swap = std::is_move_assignable<A>;
  using berth_is_tracked = std::true_type;

  template <class U>
  struct rebind {
    using other = tracked<detail::rebound<A, U>>;
  };

  /// Allocators with the same label share their counts.
  explicit tracked(std::string_view label, A const& allocator = A()) : A(allocator), label_(label) {}

  template <class B, std::enable_if_t<std::is_constructible_v<A, B const&>, int> = 0>
  tracked(tracked<B, Pointers> const& other) noexcept : A(static_cast<B const&>(other)), label_(other.label_) {}

  [[nodiscard]] typename traits::pointer allocate(std::size_t count) {
    detail::labelled_calls const scope{label_};
    typename traits::pointer block = traits::allocate(*this, count);
    try {
      detail::check(berth_label_add(label_->get(), detail::raw(block), count * sizeof(typename A::value_type)));
    } catch (...) {
      traits::deallocate(*this, block, count);
      throw;
    }
    return block;
  }

  /// Hides A's, through which C++23's containers would pass uncounted.
#ifdef __cpp_lib_allocate_at_least
  [[nodiscard]] std::allocation_result<typename traits::pointer> allocate_at_least(std::size_t count) {
    return {allocate(count), count};
  }
#else
  void allocate_at_least() = delete;
#endif

  void deallocate(typename traits::pointer block, std::size_t count) noexcept {
    detail::labelled_calls const scope{label_};
    berth_label_remove(label_->get(), detail::raw(block));
    traits::deallocate(*this, block, count);
  }

  /// For buffer. `change()` gives where a block, which may be null, now has `bytes`; or null if it is unchanged.
  template <class Change>
  void* berth_remap(void const* block, std::size_t bytes, Change change) {
    detail::labelled_calls const scope{label_};
    void* const result = change();
    if (result == nullptr) return nullptr;
    if (block != nullptr) berth_label_remove(label_->get(), block);
    // The block has moved, so this must not throw. If the host has no memory, the label omits the block.
    berth_label_add(label_->get(), result, bytes);
    return result;
  }

  tracked select_on_container_copy_construction() const {
    return tracked{traits::select_on_container_copy_construction(*this), label_};
  }

  std::string const& label() const noexcept { return label_->text(); }

  /// Starts the label's peak afresh from its live bytes now.
  void reset_peaks() const noexcept { berth_label_reset_peak(label_->get()); }

 private:
  template <class, class>
  friend class tracked;

  tracked(A const& allocator, detail::label_share const& label) noexcept : A(allocator), label_(label) {}

  detail::label_share label_;
};

template <class A, class B, class Pointers>
bool operator==(tracked<A, Pointers> const& a, tracked<B, Pointers> const& b) noexcept {
  return a.label() == b.label() && static_cast<A const&>(a) == static_cast<B const&>(b);
}

template <class A, class B, class Pointers>
bool operator!=(tracked<A, Pointers> const& a, tracked<B, Pointers> const& b) noexcept {
  return !(a == b);
}

struct label_statistics {
  std::string label;
  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;
  std::size_t live_blocks = 0;
  std::uint64_t allocations = 0;
};

/// One entry for each label that is in use, and for the last 1,024 that were, in alphabetical order.
inline std::vector<label_statistics> tracked_labels() {
  std::vector<label_statistics> labels;
  auto const add = [](void* all, berth_label_statistics const* each) {
    static_cast<std::vector<label_statistics>*>(all)->push_back(
        {{each->text, each->length}, each->live_bytes, each->peak_bytes, each->live_blocks, each->allocations});
  };
  detail::check(berth_visit_labels(add, &labels));
  return labels;
}

/// Starts the peak of one label afresh from its live bytes now.
inline void reset_peaks(std::string_view label) { berth_label_reset_peak(detail::open_label{label}.get()); }

struct tracked_block {
  std::string label;
  void const* address = nullptr;
  std::size_t bytes = 0;
};

/// The blocks that are still allocated through tracked<>, largest first.
inline std::vector<tracked_block> tracked_blocks() {
  std::vector<tracked_block> blocks;
  auto const add = [](void* all, char const* text, std::size_t length, void const* block, std::size_t bytes) {
    static_cast<std::vector<tracked_block>*>(all)->push_back({{text, length}, block, bytes});
  };
  detail::check(berth_visit_labelled_blocks(add, &blocks));
  std::sort(blocks.begin(), blocks.end(), [](auto const& a, auto const& b) {
    return a.bytes != b.bytes ? a.bytes > b.bytes : a.label < b.label;
  });
  return blocks;
}

}  // namespace berth

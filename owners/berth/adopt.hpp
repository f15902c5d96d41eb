#pragma once

#include <berth/detail/owners/construct.hpp>

#include <cstdint>
#include <memory>
#include <type_traits>

namespace berth {

/// Frees one allocation from cudaMalloc, cudaMallocHost or cudaMallocManaged, and runs no destructor.
/// It does nothing after cudaDeviceReset or in a forked child.
class cuda_deleter {
 public:
  cuda_deleter() = default;

  /// Throws std::invalid_argument unless `start` is null or the start of such an allocation.
  explicit cuda_deleter(void const* start) {
    if (start != nullptr) detail::check(berth_adopt(start, &allocation_));
  }

  /// `pointer` may have been converted to a base, or replaced by reset() with another such allocation.
  void operator()(void const* pointer) noexcept {
    auto const offset =
        reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(allocation_.start);
    bool const is_own = allocation_.start != nullptr && offset < allocation_.bytes;
    if (is_own || berth_adopt(pointer, &allocation_) == BERTH_SUCCESS) berth_free_adopted(&allocation_);
    allocation_.start = nullptr;
  }

 protected:
  berth_cuda_allocation const& allocation() const noexcept { return allocation_; }

 private:
  berth_cuda_allocation allocation_{sizeof(berth_cuda_allocation), nullptr, 0, BERTH_KIND_CPP, {}};
};

inline namespace BERTH_KERNEL_NAMESPACE {

/// As cuda_deleter, but first destroys `count` elements: on the device if that is where they are, and otherwise on
/// the host. Destroying them on the device needs nvcc.
template <class T>
class cuda_array_deleter : private cuda_deleter {
  using element = std::remove_cv_t<T>;

 public:
  cuda_array_deleter() = default;

  /// Throws std::invalid_argument as cuda_deleter does, or if the allocation is too small for the elements.
  cuda_array_deleter(T* first, std::size_t count) : cuda_deleter(first), count_(count) {
    if (count > allocation().bytes / sizeof(T)) {
      throw std::invalid_argument{"berth: cannot adopt more elements than the allocation holds."};
    }
    if (allocation().kind != BERTH_KIND_CUDA) return;
    where_.kind = memory_kind::cuda;
    if (!std::is_trivially_destructible_v<T> && BERTH_HAS_KERNELS == 0) detail::refuse_type(where_);
  }

  /// The count is of its own array, so any other is freed with no element destroyed.
  void operator()(T* first) noexcept {
    if (!std::is_trivially_destructible_v<T> && first == allocation().start &&
        berth_context_is_usable(&allocation().context)) {
      if (where_.is_host()) berth_kind_wait(allocation().kind);
      detail::destroy<any_allocator<element>>(where_, allocation().context, const_cast<element*>(first), count_);
    }
    cuda_deleter::operator()(first);
  }

 private:
  std::size_t count_ = 0;
  detail::location where_;
};

/// Takes over `count` elements in memory from cudaMalloc, cudaMallocHost or cudaMallocManaged, and destroys them in
/// the end.
template <class T>
std::unique_ptr<T[], cuda_array_deleter<T>> adopt_array(T* first, std::size_t count) {
  return {first, cuda_array_deleter<T>{first, count}};
}

}  // namespace BERTH_KERNEL_NAMESPACE

/// Takes over memory from cudaMalloc, cudaMallocHost or cudaMallocManaged, or a registration from cudaHostRegister.
/// The result converts to a std::shared_ptr. Throws std::invalid_argument for any other pointer, which then stays
/// the caller's.
template <class T>
std::unique_ptr<T, cuda_deleter> adopt(T* pointer) {
  static_assert(
      std::disjunction_v<std::is_void<T>, std::is_trivially_destructible<T>>,
      "Adopted memory is freed without running destructors. Use adopt_array(pointer, count) for this type.");
  return {pointer, cuda_deleter{pointer}};
}

template <class T>
std::unique_ptr<T[], cuda_deleter> adopt_array(T* pointer) {
  auto single = adopt(pointer);
  return {single.release(), single.get_deleter()};
}

}  // namespace berth

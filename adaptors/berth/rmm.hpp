#pragma once

// Needs RMM 25.10 or later, and is the only header that does.

#include <berth/memory_resource.hpp>

#include <rmm/error.hpp>

#include <cstddef>

namespace berth {

/// A pool as a resource for RMM. It throws RMM's own types, which RMM's adaptors and its users' handlers catch.
template <class Pool = device_pool>
class rmm_resource {
 public:
  rmm_resource() : pool_(Pool::get_default()) {}
  explicit rmm_resource(Pool const& pool) noexcept : pool_(pool) {}

  [[nodiscard]] void* allocate(::cuda::stream_ref stream, std::size_t bytes,
                               std::size_t alignment = detail::least_alignment) {
    return with_rmm_errors([&] { return pool_.allocate(stream, bytes, alignment); });
  }
  void deallocate(::cuda::stream_ref stream, void* block, std::size_t bytes,
                  std::size_t alignment = detail::least_alignment) noexcept {
    pool_.deallocate(stream, block, bytes, alignment);
  }

  [[nodiscard]] void* allocate_sync(std::size_t bytes, std::size_t alignment = detail::least_alignment) {
    return with_rmm_errors([&] { return pool_.allocate_sync(bytes, alignment); });
  }
  void deallocate_sync(void* block, std::size_t bytes, std::size_t alignment = detail::least_alignment) noexcept {
    pool_.deallocate_sync(block, bytes, alignment);
  }

  Pool pool() const noexcept { return pool_; }

  friend bool operator==(rmm_resource const& a, rmm_resource const& b) noexcept { return a.pool_ == b.pool_; }
  friend bool operator!=(rmm_resource const& a, rmm_resource const& b) noexcept { return !(a == b); }

 private:
  template <class Allocate>
  static void* with_rmm_errors(Allocate allocate) {
    try {
      return allocate();
    } catch (out_of_memory const& error) {
      throw ::rmm::out_of_memory{error.what()};
    } catch (device_error const& error) {
      throw ::rmm::bad_alloc{error.what()};
    }
  }

  Pool pool_;
};

template <class Pool>
constexpr void get_property(rmm_resource<Pool> const& /*resource*/,
                            ::cuda::mr::device_accessible /*property*/) noexcept {}

template <class Memory, std::enable_if_t<Memory::host_accessible, int> = 0>
constexpr void get_property(rmm_resource<basic_pool<Memory>> const& /*resource*/,
                            ::cuda::mr::host_accessible /*property*/) noexcept {}

}  // namespace berth

#pragma once

#include <berth/detail/allocators/waiting_resource.hpp>
#include <berth/detail/interface/bound_stream.hpp>
#include <berth/memory_kind.hpp>

#include <cstdlib>
#include <new>
#include <stdexcept>
#include <string>

namespace berth::detail {

/// Memory of a kind that is chosen at run time.
class any_resource {
 public:
  any_resource(memory_kind kind, cudaStream_t stream, bool pooled) : kind_(kind), stream_(stream) {
    check(berth_kind_require(to_c(kind)));
    host_can_touch_ = host_accessible(kind);
    if (pooled) {
      route_ = route::pooled;
      pool_ = checked(berth_pool_default(to_c(kind), BERTH_CURRENT_DEVICE));
    } else if (kind == memory_kind::cuda_async) {
      route_ = route::on_stream;
      stream_ = bound_stream{stream, BERTH_KIND_CUDA};
      pool_ = stream_.default_pool(BERTH_KIND_CUDA);
    } else if (kind != memory_kind::cpp && kind != memory_kind::malloc) {
      route_ = route::waiting;
      pool_ = checked(waiting_pool(to_c(kind)));
    }
    if (pool_ != nullptr) check(berth_pool_admit_peers(pool_));
  }

  void* obtain(std::size_t bytes, std::size_t alignment) {
    if (serves_container_) require_host_access();
    if (route_ == route::on_stream)
      return checked_block(berth_allocate_on(pool_, stream_.get(), bytes, alignment), bytes);
    if (route_ == route::pooled) return checked_block(berth_allocate(pool_, bytes, alignment), bytes);
    if (route_ == route::waiting) return checked_block(berth_allocate_waiting(pool_, bytes, alignment), bytes);
    return obtain_from_heap(bytes, alignment);
  }

  void give_back(void* block, std::size_t bytes, std::size_t alignment) noexcept {
    if (route_ == route::on_stream) return berth_deallocate_on(pool_, stream_.get(), block, bytes);
    // Only the task that launched a `nowait` region can wait for it, so that cannot be left to a later call.
    if (kind_ == memory_kind::openmp) berth_kind_wait(BERTH_KIND_OPENMP);
    if (route_ == route::pooled) return berth_deallocate(pool_, block, bytes);
    if (route_ == route::waiting) return berth_deallocate_waiting(pool_, block, bytes);
    if (kind_ == memory_kind::malloc) return std::free(block);
    if (is_over_aligned(alignment)) return ::operator delete(block, std::align_val_t{alignment});
    ::operator delete(block);  // Not one conditional expression, of which clang 22 runs both arms.
  }

  bool same_as(any_resource const& other) const noexcept {
    return kind_ == other.kind_ && pool_ == other.pool_ && route_ == other.route_ && stream_ == other.stream_;
  }

  memory_kind kind() const noexcept { return kind_; }
  cudaStream_t stream() const noexcept { return stream_.named(); }
  bool is_stream_ordered() const noexcept { return route_ == route::on_stream; }

  void require_host_access() const {
    if (!host_can_touch_) refuse_container();
  }

  /// A resource that serves a container refuses to give memory that the host cannot touch.
  void serve_container(bool serves) noexcept { serves_container_ = serves; }

 private:
  enum class route : unsigned char { heap, waiting, pooled, on_stream };

  static bool is_over_aligned(std::size_t alignment) noexcept { return alignment > alignof(std::max_align_t); }

  void* obtain_from_heap(std::size_t bytes, std::size_t alignment) const {
    if (bytes == 0) return nullptr;
    void* block = nullptr;
    static std::size_t const most = berth_host_memory() * 4;  // Leaves room for swap.
    if (bytes <= most && kind_ == memory_kind::malloc) {
      block = is_over_aligned(alignment) ? std::aligned_alloc(alignment, bytes) : std::malloc(bytes);
    } else if (bytes <= most) {
      block = is_over_aligned(alignment) ? ::operator new(bytes, std::align_val_t{alignment}, std::nothrow)
                                         : ::operator new(bytes, std::nothrow);
    }
    if (block != nullptr) return block;
    char size[16] = "";
    berth_format_size(bytes, size, sizeof size);
    throw out_of_memory{("berth: cannot allocate " + std::string{size} + " of host memory.").c_str(), bytes};
  }

  [[noreturn, gnu::noinline, gnu::cold]] void refuse_container() const {
    throw std::invalid_argument{
        "berth: the host cannot touch memory of kind " + std::string{name(kind_)} +
        ", so a standard container cannot use it. Choose a kind for which host_accessible() is true, or use "
        "allocate_unique_array. For raw memory, call allocate() on an any_allocator made from the kind itself."};
  }

  memory_kind kind_;
  route route_ = route::heap;
  bool host_can_touch_ = true;
  bool serves_container_ = false;
  berth_pool* pool_ = nullptr;  // One that lasts for ever.
  bound_stream stream_;
};

}  // namespace berth::detail

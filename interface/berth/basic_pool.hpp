#pragma once

#include <berth/detail/interface/memories.hpp>
#include <berth/detail/interface/pool_reference.hpp>
#include <berth/has_device.hpp>
#include <berth/pool_options.hpp>
#include <berth/pool_snapshot.hpp>
#include <berth/pool_statistics.hpp>

#include <cstddef>
#include <functional>
#include <memory_resource>
#include <stdexcept>
#include <type_traits>

namespace berth {

namespace detail {

/// Lets berth's adaptors reach the reference behind a pool, and make a pool from one.
struct pool_access {
  template <class Pool>
  static pool_reference const& reference(Pool const& pool) noexcept {
    return pool.pool_;
  }
  template <class Pool>
  static Pool wrap(pool_reference const& shared) noexcept {
    return Pool{shared};
  }
};

template <class Pool>
class pmr_face : public std::pmr::memory_resource {
  // std::pmr never gives a null pointer, even for zero bytes.
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return static_cast<Pool&>(*this).allocate_sync(bytes != 0 ? bytes : 1, alignment);
  }
  void do_deallocate(void* block, std::size_t bytes, std::size_t alignment) override {
    static_cast<Pool&>(*this).deallocate_sync(block, bytes != 0 ? bytes : 1, alignment);
  }
  bool do_is_equal(std::pmr::memory_resource const& other) const noexcept override {
#ifdef __cpp_rtti
    auto const* pool = dynamic_cast<Pool const*>(&other);
    return pool != nullptr && *pool == static_cast<Pool const&>(*this);
#else
    return this == &other;
#endif
  }
};

/// The same two calls as std::pmr::memory_resource has, for memory that cannot be one.
template <class Pool>
struct plain_face {
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment = least_alignment) {
    return static_cast<Pool&>(*this).allocate_sync(bytes, alignment);
  }
  void deallocate(void* block, std::size_t bytes, std::size_t alignment = least_alignment) noexcept {
    static_cast<Pool&>(*this).deallocate_sync(block, bytes, alignment);
  }
};

template <class Pool, class Memory>
using face_of = std::conditional_t<Memory::host_accessible, pmr_face<Pool>, plain_face<Pool>>;

/// Takes anything like cuda::stream_ref, or a cudaStream_t, but not a literal 0, which would be a size.
template <class Stream>
auto handle_of(Stream const& stream) noexcept -> decltype(cudaStream_t{stream.get()}) {
  return stream.get();
}
template <class Stream, std::enable_if_t<std::is_same_v<Stream, cudaStream_t>, int> = 0>
cudaStream_t handle_of(Stream const& stream) noexcept {
  return stream;
}

template <class Stream>
using if_stream = decltype(handle_of(std::declval<Stream const&>()));

}  // namespace detail

/// What suspend() does with the bytes in live blocks.
enum class contents { keep, discard };

/// A copyable handle to a pool, which lasts as long as any handle or allocator that names it. Thread-safe.
/// It is also a cuda::mr resource and, where the host can touch its memory, a std::pmr::memory_resource.
template <class Memory>
class basic_pool : public detail::face_of<basic_pool<Memory>, Memory> {
  using face = detail::face_of<basic_pool, Memory>;

 public:
  /// A new, empty pool.
  basic_pool() : basic_pool(pool_options{}) {}
  explicit basic_pool(pool_options const& options) : pool_(create(options)) { prepare(); }
  basic_pool(basic_pool const&) = default;
  basic_pool& operator=(basic_pool const&) = default;
  ~basic_pool() {}  // NOLINT(modernize-use-*): nvcc would compile a default one for the device too, and warn.

  /// The pool that allocators use when they are given none. For device memory, that of the current device.
  static basic_pool get_default() {
    basic_pool const found{
        detail::pool_reference{detail::checked(berth_pool_default(Memory::kind, BERTH_CURRENT_DEVICE))}};
    found.prepare();
    return found;
  }

  /// For the C interface. It lasts as long as this object.
  berth_pool* native_handle() const noexcept { return pool_.get(); }

  pool_statistics statistics() const {
    berth_pool_statistics now{};
    now.size = sizeof now;
    detail::check(berth_pool_read_statistics(pool_.get(), &now));
    return {now.requested_bytes,
            now.peak_requested_bytes,
            now.used_bytes,
            now.peak_used_bytes,
            now.pending_bytes,
            now.peak_pending_bytes,
            now.reserved_bytes,
            now.peak_reserved_bytes,
            now.largest_free_block,
            now.allocations,
            now.frees,
            now.driver_calls,
            now.waits,
            now.pageable_fallbacks};
  }

  /// Each live block, and the ranges between them. It makes no CUDA call.
  pool_snapshot snapshot() const {
    struct gathering {
      pool_snapshot found;
      std::exception_ptr failure;
    } all;
    auto const add = [](void* data, berth_snapshot_range const* range) {
      auto& [found, failure] = *static_cast<gathering*>(data);
      try {
        if (range->state == BERTH_RANGE_LIVE) {
          found.live.push_back(
              {range->start, range->bytes, range->stream, {range->label, range->label_length}, range->stack});
        } else {
          (range->state == BERTH_RANGE_FREE ? found.free : found.pending).push_back({range->start, range->bytes});
        }
      } catch (...) {
        failure = std::current_exception();
      }
    };
    detail::check(berth_pool_snapshot(pool_.get(), add, &all));
    if (all.failure) std::rethrow_exception(all.failure);
    return std::move(all.found);
  }

  /// The same as a file for berth-trace, in place of any that is there. Throws std::system_error.
  void write_snapshot(std::string const& path) const {
    detail::check(berth_pool_write_snapshot(pool_.get(), path.c_str()));
  }

  /// Starts each peak afresh from its figure now.
  void reset_peaks() const { detail::check(berth_pool_reset_peaks(pool_.get())); }

  /// Gives back to the driver all that no live block or graph needs. Waits for the device if frees are pending.
  void trim() const { detail::check(berth_pool_trim(pool_.get())); }

  /// Grows now, so that allocations of up to `bytes` in all need no driver call. Throws as an allocation would.
  void reserve(std::size_t bytes) const { detail::check(berth_pool_reserve(pool_.get(), bytes)); }

  /// Waits for the device, and gives the GPU its memory back. Live blocks keep their addresses, but nothing may
  /// touch them until resume(). Meanwhile an allocation throws std::logic_error, and a free works. Contents are
  /// kept in the default pinned pool.
  void suspend(contents choice) const {
    static_assert(!Memory::host_accessible, "berth: only a device pool can be suspended.");
    detail::check(berth_pool_suspend(pool_.get(), choice == contents::keep));
  }

  /// If it throws out_of_memory, nothing is lost, and it may be called again.
  void resume() const { detail::check(berth_pool_resume(pool_.get())); }

  std::size_t limit() const { return read(berth_pool_get_limit); }

  /// Trims if the pool holds more. Live blocks stay, and the pool grows no further until it is under the limit.
  void set_limit(std::size_t bytes) const { detail::check(berth_pool_set_limit(pool_.get(), bytes)); }

  std::size_t max_idle() const { return read(berth_pool_get_max_idle); }

  /// As pool_options::max_idle. Waits for the device if the pool holds more and frees are pending.
  void set_max_idle(std::size_t bytes) const { detail::check(berth_pool_set_max_idle(pool_.get(), bytes)); }

  /// Throws std::logic_error unless each reserved byte is in exactly one place. A wrong free can cause that.
  void validate() const { detail::check(berth_pool_validate(pool_.get())); }

  /// `callback(bytes)` runs, with no lock held, when an allocation is about to fail. It may free memory or raise
  /// the limit, and returns whether to try again. An empty function removes it.
  void on_out_of_memory(std::function<bool(std::size_t)> callback) const {
    using function = std::function<bool(std::size_t)>;
    if (!callback) return detail::check(berth_pool_on_out_of_memory(pool_.get(), nullptr, nullptr, nullptr));
    auto const ask = [](void* held, std::size_t bytes, void** failure) {
      try {
        return (*static_cast<function*>(held))(bytes);
      } catch (...) {
        *failure = new (std::nothrow) std::exception_ptr{std::current_exception()};
        berth_tag_callback_failure(BERTH_EXCEPTION_TAG);
        return false;
      }
    };
    auto const dispose = [](void* held) { delete static_cast<function*>(held); };
    detail::check(berth_pool_on_out_of_memory(pool_.get(), ask, new function{std::move(callback)}, dispose));
  }

  /// Raw memory, with the safety of pooled<>: any stream may use it, even when it is freed.
  [[nodiscard]] void* allocate_sync(std::size_t bytes, std::size_t alignment = detail::least_alignment) {
    return detail::checked_block(berth_allocate(pool_.get(), bytes, alignment), bytes);
  }
  void deallocate_sync(void* block, std::size_t bytes,
                       std::size_t /*alignment*/ = detail::least_alignment) noexcept {
    berth_deallocate(pool_.get(), block, bytes);
  }

  using face::allocate;
  using face::deallocate;

  /// Raw memory, with the safety of stream_ordered<>.
  template <class Stream, class = detail::if_stream<Stream>>
  [[nodiscard]] void* allocate(Stream stream, std::size_t bytes, std::size_t alignment = detail::least_alignment) {
    return detail::checked_block(berth_allocate_async(pool_.get(), detail::handle_of(stream), bytes, alignment),
                                 bytes);
  }
  template <class Stream, class = detail::if_stream<Stream>>
  void deallocate(Stream stream, void* block, std::size_t bytes,
                  std::size_t /*alignment*/ = detail::least_alignment) noexcept {
    berth_deallocate_async(pool_.get(), detail::handle_of(stream), block, bytes);
  }

  /// Frees a block that no work uses, so that it needs no event and no fence. If it was allocated on a stream, that
  /// stream has passed the allocation.
  void deallocate_idle(void* block, std::size_t bytes) noexcept {
    berth_deallocate_idle(pool_.get(), block, bytes);
  }

  /// Says that a second stream uses a live block. It is then not reused until the work that was queued there before
  /// its free has finished. No stream is held up, and this one need not outlive the block. Throws
  /// std::invalid_argument unless `block` is the start of a block of this pool.
  template <class Stream, class = detail::if_stream<Stream>>
  void record_use(void const* block, Stream stream) const {
    detail::check(berth_record_use(pool_.get(), const_cast<void*>(block), detail::handle_of(stream)));
  }

  /// The same two calls, as CCCL 3.0 spells them.
  template <class Stream, class = detail::if_stream<Stream>>
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment, Stream stream) {
    return allocate(stream, bytes, alignment);
  }
  template <class Stream, class = detail::if_stream<Stream>>
  void deallocate_async(void* block, std::size_t bytes, std::size_t alignment, Stream stream) noexcept {
    deallocate(stream, block, bytes, alignment);
  }

  friend bool operator==(basic_pool const& a, basic_pool const& b) noexcept {
    return a.pool_.get() == b.pool_.get();
  }
  friend bool operator!=(basic_pool const& a, basic_pool const& b) noexcept { return !(a == b); }

 private:
  friend detail::pool_access;

  explicit basic_pool(detail::pool_reference const& shared) noexcept : pool_(shared) {}

  static berth_pool* create(pool_options const& options) {
    if (options.device.value_or(0) < 0) throw std::invalid_argument{"berth: pool_options::device is negative."};
    if (options.numa_node.value_or(0) < 0)
      throw std::invalid_argument{"berth: pool_options::numa_node is negative."};
    static constexpr int no_peers = 0;
    berth_pool_options given = BERTH_POOL_OPTIONS_INIT;
    given.limit = options.limit;
    given.max_idle = options.max_idle;
    given.device = options.device.value_or(BERTH_CURRENT_DEVICE);
    if (options.peers) {
      given.peers = options.peers->empty() ? &no_peers : options.peers->data();
      given.peer_count = options.peers->size();
    }
    given.huge_pages = options.huge_pages;
    given.serial_graphs = options.serial_graphs;
    given.pageable_fallback = options.pageable_fallback;
    given.backing = static_cast<berth_backing>(options.backing);
    given.shareable = options.shareable;
    given.numa_node = options.numa_node.value_or(BERTH_NEAREST_NODE);
    return detail::checked(berth_pool_create(Memory::kind, &given));
  }

  /// Host memory is mostly freed with no stream named. Fences for that are best stocked before the GPU is busy.
  /// If that fails, so will the first allocation, and say why.
  void prepare() const noexcept {
    if (Memory::host_accessible) berth_pool_prepare(pool_.get());
  }

  std::size_t read(berth_status (*getter)(berth_pool*, std::size_t*)) const {
    std::size_t bytes = 0;
    detail::check(getter(pool_.get(), &bytes));
    return bytes;
  }

  detail::pool_reference pool_;
};

}  // namespace berth

#pragma once

#include <berth/basic_pool.hpp>

#include <cstddef>
#include <memory>

namespace berth {

/// Another process's block, mapped into this one. It goes back once this object is gone and the work that was
/// queued on its stream until then has finished. That stream must outlive it.
class shared_block {
 public:
  /// An empty one.
  shared_block() noexcept = default;

  void* data() const noexcept { return berth_shared_block_data(block_.get()); }
  std::size_t size() const noexcept { return berth_shared_block_size(block_.get()); }
  bool empty() const noexcept { return size() == 0; }

  /// If not, it is device memory.
  bool is_pinned() const noexcept { return berth_shared_block_is_pinned(block_.get()); }

  /// Waits for the sender's work, after which the host may read a pinned block. Throws std::system_error if the
  /// sender died or failed first, which leaves the contents unfinished.
  void wait() const { detail::check(berth_shared_block_wait(block_.get())); }

 private:
  friend shared_block receive_block(int socket, cudaStream_t stream);
  friend shared_block receive_block_async(int socket, cudaStream_t stream);

  struct release {
    void operator()(berth_shared_block* block) const noexcept { berth_shared_block_release(block); }
  };

  explicit shared_block(berth_shared_block* adopted) noexcept : block_(adopted) {}

  std::unique_ptr<berth_shared_block, release> block_;
};

/// Lends bytes of a live block to the process at the other end of a connected Unix socket, with no copy. They may
/// be freed at once, but are not reused until that process has finished with them or died. Waits only for room in
/// the socket. Throws std::invalid_argument unless the pool is shareable, and std::system_error if the socket
/// fails.
template <class Memory>
void send_block(int socket, basic_pool<Memory> const& pool, void const* start, std::size_t bytes,
                cudaStream_t stream) {
  detail::check(berth_send_block(socket, pool.native_handle(), start, bytes, stream));
}

/// Waits for the next block's message, and for the work that the sender had queued on its stream. The block is
/// released in the order of `stream`. Throws std::system_error at the socket's end, for a message that it cannot
/// use, and if the sender died or failed before that work had finished.
[[nodiscard]] inline shared_block receive_block(int socket, cudaStream_t stream) {
  return shared_block{detail::checked(berth_receive_block(socket, stream))};
}

/// Waits only for the message. Later work on `stream` follows the sender's. If the sender dies first, that work
/// reads an unfinished block, so call wait() before you trust its results.
[[nodiscard]] inline shared_block receive_block_async(int socket, cudaStream_t stream) {
  return shared_block{detail::checked(berth_receive_block_async(socket, stream))};
}

}  // namespace berth

#include "interface/boundary.hpp"
#include "interface/pool_handle.hpp"
#include "pool/sharing/receiver.hpp"
#include "pool/sharing/sender.hpp"

using namespace berth::core;

struct berth_shared_block : received_block {
  using received_block::received_block;
};

berth_status berth_send_block(int socket, berth_pool* pool, void const* start, size_t bytes,
                              berth_cuda_stream stream) noexcept {
  return status_of([&] {
    send_block(socket, required(pool).in_this_process(), {to_address(start), bytes}, explicit_stream(stream));
  });
}

berth_shared_block* berth_receive_block(int socket, berth_cuda_stream stream) noexcept {
  std::unique_ptr<berth_shared_block> block{berth_receive_block_async(socket, stream)};
  return berth_shared_block_wait(block.get()) == BERTH_SUCCESS ? block.release() : nullptr;
}

berth_shared_block* berth_receive_block_async(int socket, berth_cuda_stream stream) noexcept {
  return pointer_or_null(
      [&] { return std::make_unique<berth_shared_block>(socket, explicit_stream(stream)).release(); });
}

void* berth_shared_block_data(berth_shared_block const* block) noexcept {
  return block != nullptr ? to_pointer(block->place().start) : nullptr;
}

size_t berth_shared_block_size(berth_shared_block const* block) noexcept {
  return block != nullptr ? block->place().bytes : 0;
}

bool berth_shared_block_is_pinned(berth_shared_block const* block) noexcept {
  return block != nullptr && block->is_host();
}

berth_status berth_shared_block_wait(berth_shared_block const* block) noexcept {
  return status_of([&] {
    if (block != nullptr) block->wait();
  });
}

void berth_shared_block_release(berth_shared_block* block) noexcept { delete block; }

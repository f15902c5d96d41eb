// Allocating and freeing. The pool's fast paths are inlined here.

#include "interface/boundary.hpp"
#include "interface/pool_handle.hpp"
#include "pool/stream_calls.hpp"

using namespace berth::core;

namespace {

template <class Allocate>
[[gnu::always_inline]] inline void* allocate_from(berth_pool* handle, std::size_t bytes,
                                                  Allocate allocate) noexcept {
  if (bytes == 0) return nullptr;
  try {
    return allocate(required(handle).in_this_process());
  } catch (...) {
    record_current_exception();
    return nullptr;
  }
}

/// Null if there is nothing to do.
pool* pool_for_free(berth_pool const* handle, void const* block) noexcept {
  return block != nullptr ? handle->for_freeing() : nullptr;
}

bound_stream from_c(berth_stream const& given) noexcept {
  return {given.handle, given.id, berth::core::from_c(given.context), given.home_thread};
}

/// For a stream that is named for one call. The legacy stream is that of the pool's device. Nothing tells whose
/// per-thread stream a block was used on.
bound_stream for_one_call(CUstream stream, pool const& owner) noexcept {
  return {explicit_stream(stream), 0, {nullptr, 0, owner.source().traits().device}, 0};
}

}  // namespace

void* berth_allocate(berth_pool* pool, size_t bytes, size_t alignment) noexcept {
  return allocate_from(pool, bytes, [=](auto& from) {
    if (bytes <= max_bytes) from.check_context();
    return from.allocate(bytes, alignment, no_stream);
  });
}

void berth_deallocate(berth_pool* pool, void* block, size_t bytes) noexcept {
  if (auto* to = pool_for_free(pool, block)) to->deallocate(block, bytes, no_stream);
}

void* berth_allocate_async(berth_pool* pool, berth_cuda_stream stream, size_t bytes, size_t alignment) noexcept {
  return allocate_from(pool, bytes, [=](auto& from) {
    return allocate_on_any_stream(from, for_one_call(stream, from), bytes, alignment);
  });
}

void berth_deallocate_async(berth_pool* pool, berth_cuda_stream stream, void* block, size_t bytes) noexcept {
  if (auto* to = pool_for_free(pool, block)) deallocate_on_any_stream(*to, for_one_call(stream, *to), block, bytes);
}

void* berth_allocate_on(berth_pool* pool, berth_stream const* stream, size_t bytes, size_t alignment) noexcept {
  return allocate_from(pool, bytes,
                       [=](auto& from) { return allocate_on(from, from_c(*stream), bytes, alignment); });
}

void berth_deallocate_on(berth_pool* pool, berth_stream const* stream, void* block, size_t bytes) noexcept {
  if (auto* to = pool_for_free(pool, block)) deallocate_on(*to, from_c(*stream), block, bytes);
}

berth_status berth_remap_on(berth_pool* pool, berth_stream const* stream, void* block, size_t bytes,
                            size_t new_bytes, size_t address_bytes, void** result) noexcept {
  return status_of([&] {
    void*& answer = required(result);
    answer = remap_on(required(pool).in_this_process(), from_c(required(stream)), {to_address(block), bytes},
                      new_bytes, address_bytes);
  });
}

berth_status berth_block_predates_capture(berth_pool* pool, void* block, berth_cuda_stream stream,
                                          bool* answer) noexcept {
  return status_of([&] {
    required(answer) = predates_capture(required(pool).in_this_process(), block, explicit_stream(stream));
  });
}

void berth_deallocate_idle(berth_pool* pool, void* block, size_t bytes) noexcept {
  if (auto* to = pool_for_free(pool, block)) to->deallocate_idle(block, bytes);
}

berth_status berth_record_use(berth_pool* pool, void* block, berth_cuda_stream stream) noexcept {
  return status_of([&] {
    if (block != nullptr) record_use(required(pool).in_this_process(), block, explicit_stream(stream));
  });
}

berth_status berth_record_lasting_use(berth_pool* pool, void* block, berth_cuda_stream stream) noexcept {
  return status_of([&] {
    if (block != nullptr) record_lasting_use(required(pool).in_this_process(), block, explicit_stream(stream));
  });
}

void* berth_allocate_waiting(berth_pool* pool, size_t bytes, size_t alignment) noexcept {
  return allocate_from(pool, bytes, [=](auto& from) {
    if (bytes <= max_bytes) from.check_context();
    return from.allocate_waiting(bytes, alignment);
  });
}

void berth_deallocate_waiting(berth_pool* pool, void* block, size_t bytes) noexcept {
  if (auto* to = pool_for_free(pool, block)) to->deallocate_waiting(block, bytes);
}

bool berth_deallocate_if_pinned(void* block) noexcept {
  berth_pool const* pinned = default_pinned_pool_if_made();
  if (pinned == nullptr || block == nullptr) return false;
  auto* to = pinned->for_freeing();
  return to == nullptr ||
         to->deallocate_waiting(block, std::nullopt);  // A forked child may free nothing of CUDA's.
}

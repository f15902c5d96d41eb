// Copies between any two kinds of memory.

#include "interface/boundary.hpp"
#include "interface/kinds.hpp"
#include "interface/pool_handle.hpp"
#include "platform/cuda/pointers.hpp"
#include "pool/stream_calls.hpp"

#include <memory>

namespace berth::core {
namespace {

struct copy_end {
  berth_kind kind;
  char* start;

  /// The runtime without which it cannot be reached.
  vendor needs() const { return is_host_accessible(kind) ? vendor::none : facts_of(kind).runtime; }

  int foreign_device() const {
    if (needs() == vendor::none) return -1;
    int const known = kind == BERTH_KIND_OPENMP ? foreign_device_of(start) : -1;
    return known >= 0 ? known : foreign_runtime_of(kind)->current_device();
  }
};

/// Requires that the two ends need no more than one runtime.
void copy_directly(copy_end const& to, copy_end const& from, std::size_t bytes) {
  copy_end const& far = to.needs() != vendor::none ? to : from;
  if (far.needs() == vendor::none) {
    std::memmove(to.start, from.start, bytes);
  } else if (far.needs() == vendor::cuda) {
    context const owner = started_context(std::max(0, describe(far.start).device));
    context_scope const scope{owner};
    CUstream stream = working_stream(owner);
    queue_copy(to.start, from.start, bytes, stream);
    synchronize(stream);
  } else {
    foreign_runtime_of(far.kind)->copy(to.start, to.foreign_device(), from.start, from.foreign_device(), bytes);
  }
}

/// Waits for the end's own stream, and for CUDA's default stream or the whole of another runtime.
void wait_for_users(berth_kind kind, CUstream stream) {
  if (stream != nullptr && has_device() && is_capturing(stream)) {
    throw std::invalid_argument{"berth: a copy that waits cannot be made on a stream that is being captured."};
  }
  if (stream != nullptr) finish_stream(stream);
  if (facts_of(kind).runtime == vendor::cuda && has_device()) {
    finish_default_stream_unless_primary();
    context_scope const scope{started_context(any_device_in_use())};
    finish_stream(explicit_stream(nullptr));
  }
  if (foreign_runtime const* runtime = foreign_runtime_of(kind)) runtime->wait(-1);
}

void copy_through_host(copy_end const& to, copy_end const& from, std::size_t bytes) {
  std::size_t const piece = std::min(bytes, 16 * MiB);
  std::unique_ptr<char[]> const buffer{new char[piece]};
  copy_end const relay{BERTH_KIND_CPP, buffer.get()};
  for (std::size_t done = 0; done < bytes; done += piece) {
    copy_directly(relay, {from.kind, from.start + done}, std::min(piece, bytes - done));
    copy_directly({to.kind, to.start + done}, relay, std::min(piece, bytes - done));
  }
}

/// CUDA's own copy from pageable memory may wait for the stream, and in a graph would read the source at each
/// launch.
void copy_through_pinned(pool& staging, char* to, char const* from, std::size_t bytes, CUstream stream) {
  constexpr std::size_t piece = 4 * MiB;
  bound_stream const bound = bound_stream::bind(stream);
  for (std::size_t done = 0; done < bytes; done += piece) {
    std::size_t const size = std::min(piece, bytes - done);
    auto const give_back = [&](void* block) { deallocate_on(staging, bound, block, size); };
    std::unique_ptr<void, decltype(give_back)> block{nullptr, give_back};
    try {
      block.reset(allocate_on(staging, bound, size, granule));
    } catch (memory_exhausted const&) {
      if (is_capturing(stream)) throw;
      return queue_copy(to + done, from + done, bytes - done, stream);  // It may wait, in place of failing.
    }
    std::memcpy(block.get(), from + done, size);
    queue_copy(to + done, block.get(), size, stream);
  }
}

}  // namespace
}  // namespace berth::core

berth_status berth_stream_transfer(berth_cuda_stream stream, void* to, void const* from, size_t bytes) noexcept {
  using namespace berth::core;
  if (bytes == 0) return BERTH_SUCCESS;
  berth_pool* const staging = berth_pool_default(BERTH_KIND_CUDA_HOST, BERTH_CURRENT_DEVICE);
  if (staging == nullptr) return berth_last_error()->status;
  return status_of([&] {
    if (to == nullptr || from == nullptr)
      throw std::invalid_argument{"berth: cannot copy from or to a null pointer."};
    if (!has_device()) return static_cast<void>(std::memmove(to, from, bytes));
    stream = explicit_stream(stream);
    bool const is_to_pageable = describe(to).where == placement::elsewhere;
    if (!is_to_pageable && describe(from).where == placement::elsewhere) {
      return copy_through_pinned(staging->in_this_process(), static_cast<char*>(to), static_cast<char const*>(from),
                                 bytes, stream);
    }
    queue_copy(to, from, bytes, stream);
    if (is_to_pageable) finish_stream(stream);
  });
}

berth_status berth_copy(void* to, berth_kind to_kind, berth_cuda_stream to_stream, void const* from,
                        berth_kind from_kind, berth_cuda_stream from_stream, size_t bytes) noexcept {
  using namespace berth::core;
  return status_of([&] {
    require_available(to_kind);
    require_available(from_kind);
    if (bytes == 0) return;
    if (to == nullptr || from == nullptr)
      throw std::invalid_argument{"berth: cannot copy from or to a null pointer."};
    wait_for_users(from_kind, from_stream);
    wait_for_users(to_kind, to_stream);
    copy_end const target{to_kind, static_cast<char*>(to)};
    copy_end const source{from_kind, const_cast<char*>(static_cast<char const*>(from))};
    bool const is_direct =
        target.needs() == source.needs() || target.needs() == vendor::none || source.needs() == vendor::none;
    is_direct ? copy_directly(target, source, bytes) : copy_through_host(target, source, bytes);
  });
}

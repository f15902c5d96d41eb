#include "pool/stream_calls.hpp"

namespace berth::core {
namespace {

/// False without a GPU, and for memory that CUDA does not work on.
bool uses_streams(pool const& owner) { return owner.home_id() != 0 || owner.source().uses_cuda(); }

/// A stream never changes its context and its id is never reused, so the last supported one is remembered.
bool is_in_created_context(bound_stream const& stream, std::uint64_t stream_id) {
  BERTH_QUICK_THREAD_LOCAL static std::uint64_t last_supported_id = 0;
  if (stream_id == last_supported_id || !stream.has_unchecked_context()) return false;
  if (get_context_kind(get_context_of(stream.handle)) == context_kind::created) return true;
  last_supported_id = stream_id;
  return false;
}

}  // namespace

void* allocate_on_any_stream(pool& from, bound_stream const& stream, std::size_t bytes, std::size_t alignment) {
  if (bytes > max_bytes || !uses_streams(from)) return from.allocate(bytes, alignment, {});
  from.check_context();
  if (is_capturing(stream.handle)) {
    if (stream.has_unchecked_context()) require_supported_context(get_context_of(stream.handle));
    return from.allocate_captured(bytes, alignment, observe_capture(stream.handle));
  }
  if (stream.is_at_home()) {
    stream_order const order = stream.order();
    if (is_in_created_context(stream, order.id)) require_supported_context(get_context_of(stream.handle));
    return from.allocate(bytes, alignment, order);
  }

  // The per-thread stream's handle will mean another stream if another thread frees the block.
  if (stream.handle == CU_STREAM_PER_THREAD && stream.home_thread == 0 && is_in_primary_context()) {
    stream_order const order = stream.order();
    return from.allocate_noted(bytes, alignment, order, order.id);
  }
  // The allocator was made in another thread, device or context, so the block may be meant for either stream.
  return from.allocate_noted(bytes, alignment, {}, block_note::no_stream);
}

// A free cannot throw, so it asks the driver twice, and then does without the stream.
void deallocate_on_any_stream(pool& to, bound_stream const& stream, void* block, std::size_t bytes) noexcept {
  bool was_capturing = false;
  auto const in_order = [&] {
    if (process::is_exiting() || !uses_streams(to) || stream.owner.was_reset() || to.predates_reset(block)) {
      return to.deallocate(block, bytes, {});
    }
    was_capturing = is_capturing(stream.handle);
    if (was_capturing) return to.deallocate_captured(block, bytes, observe_capture(stream.handle));
    if (stream.is_at_home()) {
      stream_order const order = stream.order();
      if (!is_in_created_context(stream, order.id)) return to.deallocate(block, bytes, order);
    } else if (is_in_primary_context()) {
      return to.deallocate_if_noted(block, bytes, stream.order());
    }
    synchronize_if_unsupported(get_context_of(stream.handle));
    to.deallocate(block, bytes, {});
  };
  if (try_invoke_twice(in_order)) return;
  if (!was_capturing) return to.deallocate(block, bytes, {});
  count_untracked_graph(stream.handle);
  to.deallocate_after_all_graphs(block, bytes);
}

void* remap_on(pool& owner, bound_stream const& stream, extent block, std::size_t bytes,
               std::size_t address_bytes) {
  if (bytes == 0 || !uses_streams(owner)) return nullptr;
  owner.check_context();
  bool const is_captured = is_capturing(stream.handle);
  if (!is_captured && stream.is_at_home()) return owner.remap(block, bytes, address_bytes, stream.order());
  if (block.start == 0) return nullptr;
  // Whatever happens, the block stays where it is, and the graph may use it.
  if (!is_captured || predates_capture(owner, to_pointer(block.start), stream.handle))
    record_use(owner, to_pointer(block.start), stream.handle);
  return owner.remap(block, bytes, address_bytes, {});
}

bool predates_capture(pool& owner, void* block, CUstream stream) {
  if (!uses_streams(owner) || !is_capturing(stream)) return false;
  std::shared_ptr<graph_life> const graph = observe_capture(stream).graph;
  return graph != nullptr && !owner.was_allocated_in(block, graph.get());
}

void record_use(pool& owner, void* block, CUstream stream) {
  if (uses_streams(owner)) require_supported_context(get_context_of(stream));
  bool const is_captured = uses_streams(owner) && is_capturing(stream);
  owner.record_use(block, is_captured ? observe_capture(stream).graph : nullptr);
}

void record_lasting_use(pool& owner, void* block, CUstream stream) {
  if (!owner.has_block_at(to_address(block))) return;
  // The per-thread stream's handle may mean another stream at the free.
  if (!uses_streams(owner) || stream == CU_STREAM_PER_THREAD || is_capturing(stream) ||
      get_context_kind(get_context_of(stream)) != context_kind::primary) {
    return record_use(owner, block, stream);
  }
  if (stream != CU_STREAM_LEGACY) return owner.record_lasting_use(block, lasting_order_of(stream));
  for (int device = 0; device < driver().devices; ++device) {
    context const each = context_in_use(device);
    if (each.handle == nullptr) continue;
    context_scope const scope{each};
    owner.record_lasting_use(block, lasting_order_of(stream));
  }
}

}  // namespace berth::core

#include "platform/cuda/streams.hpp"
#include "interface/boundary.hpp"
#include "platform/cuda/captures.hpp"
#include "platform/cuda/device_fence.hpp"
#include "platform/cuda/pointers.hpp"

using namespace berth::core;

struct berth_context_visit : context_scope {
  using context_scope::context_scope;
};

struct berth_graph_family {
  std::shared_ptr<graph_family> const shared = std::make_shared<graph_family>();
};

namespace {

void require_a_device(char const* doing) {
  if (!has_device()) throw_cuda_error(CUDA_ERROR_NO_DEVICE, doing);
}

}  // namespace

berth_status berth_stream_bind(berth_cuda_stream stream, berth_kind kind, berth_stream* bound) noexcept {
  return status_of([&] {
    bool const has_streams = kind >= BERTH_KIND_CUDA && kind <= BERTH_KIND_CUDA_HOST && has_device();
    stream = explicit_stream(stream);
    bound_stream const found = has_streams ? bound_stream::bind(stream) : bound_stream{stream, 0, {}, 0};
    copy_sized(required(bound),
               {sizeof(berth_stream), found.handle, found.id, found.home_thread, to_c(found.owner)});
  });
}

berth_cuda_stream berth_stream_resolve(berth_cuda_stream stream) noexcept { return explicit_stream(stream); }

berth_status berth_stream_is_capturing(berth_cuda_stream stream, bool* answer) noexcept {
  return status_of([&] { required(answer) = has_device() && is_capturing(explicit_stream(stream)); });
}

berth_status berth_stream_wait(berth_cuda_stream stream) noexcept {
  return status_of([&] {
    if (!process::is_exiting()) return finish_stream(explicit_stream(stream));
    // After main the stream may have been destroyed, so this waits for the devices. CUDA may be gone too.
    succeeds([] {
      if (has_device()) device_fence::wait_for(all_devices, device_fence::caller::waiting_free);
    });
  });
}

berth_status berth_stream_order_after(berth_cuda_stream stream, berth_cuda_stream other) noexcept {
  return status_of([&] { order_stream_after(explicit_stream(stream), explicit_stream(other)); });
}

berth_status berth_stream_copy(berth_cuda_stream stream, void* to, void const* from, size_t bytes) noexcept {
  return status_of([&] {
    require_a_device("copy memory");
    queue_copy(to, from, bytes, explicit_stream(stream));
  });
}

berth_status berth_context_find(void const* block, berth_cuda_stream stream, berth_context* found) noexcept {
  return status_of([&] {
    require_a_device("work on the device");
    cuda_pointer const known = describe(block);
    bool const has_device_of_its_own = known.where == placement::device;
    required(found) =
        to_c(has_device_of_its_own ? started_context(known.device) : started_context_of(explicit_stream(stream)));
  });
}

bool berth_context_is_usable(berth_context const* context) noexcept {
  bool is_usable = false;
  succeeds([&] { is_usable = !process::is_exiting() && has_device() && from_c(required(context)).is_alive(); });
  return is_usable;
}

berth_context_visit* berth_context_enter(berth_context const* context, berth_cuda_stream* working) noexcept {
  return pointer_or_null([&] {
    require_a_device("work on the device");
    if (working != nullptr) {
      finish_default_stream_unless_primary();
      *working = working_stream(from_c(required(context)));
    }
    return std::make_unique<berth_context_visit>(from_c(required(context))).release();
  });
}

void berth_context_leave(berth_context_visit* visit) noexcept { delete visit; }

berth_graph_family* berth_graph_family_create() noexcept {
  return pointer_or_null([] { return std::make_unique<berth_graph_family>().release(); });
}

void berth_graph_family_release(berth_graph_family* family) noexcept {
  if (family != nullptr) family->shared->leave();
  delete family;
}

berth_status berth_graph_family_add(berth_graph_family* family, berth_cuda_stream stream) noexcept {
  return status_of([&] {
    stream = explicit_stream(stream);
    if (!has_device() || !is_capturing(stream)) return;
    if (auto const graph = observe_capture(stream).graph) graph->join(required(family).shared);
  });
}

berth_status berth_prefetch(void const* start, size_t bytes, int device, berth_cuda_stream stream) noexcept {
  return status_of([&] { prefetch_range({to_address(start), bytes}, device, explicit_stream(stream)); });
}

berth_status berth_advise(void const* start, size_t bytes, int advice, int device) noexcept {
  return status_of([&] { advise_range({to_address(start), bytes}, static_cast<CUmem_advise>(advice), device); });
}

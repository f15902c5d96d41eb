#include "interface/boundary.hpp"
#include "interface/snapshots.hpp"
#include "platform/os/threads.hpp"

#include <cstdio>
#include <system_error>
#include <utility>

namespace berth::core {
namespace {

constexpr berth_error no_error{sizeof(berth_error), BERTH_SUCCESS, 0, "", 0, 0, 0, 0, nullptr, 0};
constexpr berth_error no_host_memory{sizeof(berth_error),
                                     BERTH_ERROR_OUT_OF_MEMORY,
                                     0,
                                     "berth: the host has no memory left.",
                                     0,
                                     0,
                                     0,
                                     0,
                                     nullptr,
                                     0};

/// On the heap, since a library that is loaded late has little room for quick thread_local objects.
struct error_record {
  berth_error error;
  char message[512];
};

thread_local error_record* own_record = nullptr;
thread_local berth_error const* last_error = &no_error;

berth_status status_for(vendor runtime) noexcept {
  return runtime == vendor::cuda ? BERTH_ERROR_CUDA : runtime == vendor::hip ? BERTH_ERROR_HIP : BERTH_ERROR_OPENMP;
}

void describe_current_exception(error_record& record) noexcept {
  berth_error& error = record.error = no_error;
  auto const set = [&record](berth_status status, std::exception const& cause, int code = 0) {
    record.error.message = record.message;
    record.error.status = status;
    record.error.code = code;
    std::snprintf(record.message, sizeof record.message, "%s", cause.what());
  };
  try {
    throw;
  } catch (memory_exhausted const& cause) {
    write_snapshot_after(cause);
    set(BERTH_ERROR_OUT_OF_MEMORY, cause);
    error.requested_bytes = cause.requested_bytes();
    error.used_bytes = cause.pool().used_bytes;
    error.reserved_bytes = cause.pool().reserved_bytes;
    error.largest_free_block = cause.pool().largest_free_block;
  } catch (std::bad_alloc const&) {
    error = no_host_memory;
  } catch (runtime_failure const& cause) {
    set(status_for(cause.runtime()), cause, cause.code());
  } catch (std::invalid_argument const& cause) {
    set(BERTH_ERROR_INVALID_ARGUMENT, cause);
  } catch (std::system_error const& cause) {
    set(BERTH_ERROR_SYSTEM, cause, cause.code().value());
  } catch (callback_failure const& cause) {
    set(BERTH_ERROR_CALLBACK, cause);
    error.callback_data = cause.data();
    error.callback_tag = cause.tag();
    error.requested_bytes = cause.requested_bytes();
  } catch (std::exception const& cause) {
    set(BERTH_ERROR_INTERNAL, cause);
  }
}

}  // namespace

berth_status record_current_exception() noexcept {
  static thread_exit_hook const hook{[](void* /*state*/) {
    delete std::exchange(own_record, nullptr);
    last_error = &no_error;
  }};
  if (own_record == nullptr && (own_record = new (std::nothrow) error_record) != nullptr) hook.arm(own_record);
  if (own_record != nullptr) describe_current_exception(*own_record);
  last_error = own_record != nullptr ? &own_record->error : &no_host_memory;
  return last_error->status;
}

}  // namespace berth::core

berth_error const* berth_last_error() noexcept { return berth::core::last_error; }

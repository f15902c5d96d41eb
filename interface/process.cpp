#include "interface/boundary.hpp"
#include "platform/bytes.hpp"
#include "platform/cuda/streams.hpp"
#include "platform/os/host_limits.hpp"
#include "pool/settings.hpp"

#include <cstdio>

using namespace berth::core;

int berth_version() noexcept { return BERTH_VERSION; }

void berth_declare_build(unsigned flags) noexcept {
  if ((flags & BERTH_BUILT_FOR_PER_THREAD_STREAMS) != 0) use_per_thread_default_streams();
  if ((flags & BERTH_BUILT_FOR_DEBUGGING) != 0) settings::note_debug_build();
}

berth_status berth_has_device(bool* answer) noexcept {
  return status_of([&] { required(answer) = has_device(); });
}

void berth_format_size(size_t bytes, char* text, size_t capacity) noexcept {
  succeeds([&] { std::snprintf(text, capacity, "%s", readable(bytes).c_str()); });
}

size_t berth_host_memory() noexcept { return host_memory_total(); }

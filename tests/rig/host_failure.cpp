#include "host_failure.hpp"

#include <berth/berth.h>

#include <dlfcn.h>

#include <new>
#include <utility>

namespace {

thread_local rig::host_failure* active_failure = nullptr;

void const* find_module(void const* code) {
  Dl_info module{};
  dladdr(code, &module);
  return module.dli_fbase;
}

}  // namespace

rig::host_failure::host_failure(std::size_t success_count, bool is_persistent) noexcept
    : success_count_(success_count), is_persistent_(is_persistent), outer_(std::exchange(active_failure, this)) {}

rig::host_failure::~host_failure() { active_failure = outer_; }

void rig::host_failure::check_allocation(void const* return_address) {
  host_failure* const failure = active_failure;
  if (failure == nullptr || (failure->has_failed_ && !failure->is_persistent_)) return;
  if (find_module(return_address) != find_module(reinterpret_cast<void const*>(&berth_version))) return;
  if (failure->success_count_ > 0) {
    --failure->success_count_;
    return;
  }
  failure->has_failed_ = true;
  throw std::bad_alloc{};
}

// These forward to the next definition, which may be a sanitizer's, so operator delete need not be replaced.

void* operator new(std::size_t bytes) {
  static auto* const allocate = reinterpret_cast<void* (*)(std::size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
  rig::host_failure::check_allocation(__builtin_return_address(0));
  return allocate(bytes);
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  static auto* const allocate =
      reinterpret_cast<void* (*)(std::size_t, std::align_val_t)>(dlsym(RTLD_NEXT, "_ZnwmSt11align_val_t"));
  rig::host_failure::check_allocation(__builtin_return_address(0));
  return allocate(bytes, alignment);
}

#include "platform/cuda/driver.hpp"

#include <dlfcn.h>

#include <algorithm>

namespace berth::core {
namespace {

constexpr int base_api_version = 12000;  // Fixes each signature, whichever toolkit compiles this.
constexpr auto insufficient_driver = static_cast<CUresult>(35);  // Only the runtime has a name for it.

}  // namespace

driver_loader::driver_loader() noexcept {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    failure = CUDA_ERROR_NO_DEVICE;
    return;
  }
  find_ = entry_point{dlsym(library, "cuGetProcAddress_v2")};
  if (find_ == nullptr) failure = insufficient_driver;
}

driver_loader::entry_point driver_loader::load(char const* symbol) noexcept {
  void* found = nullptr;
  if (failure == CUDA_SUCCESS)
    failure = find_(symbol, &found, base_api_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (failure == CUDA_SUCCESS && found == nullptr) failure = insufficient_driver;
  return {found};
}

driver_loader::entry_point driver_loader::load_optional(char const* symbol, int api_version) noexcept {
  CUresult (*const get_version)(int*) = load("cuDriverGetVersion");
  int driver_version = 0;
  void* function = nullptr;
  bool const is_found =
      failure == CUDA_SUCCESS && get_version(&driver_version) == CUDA_SUCCESS && driver_version >= api_version &&
      find_(symbol, &function, api_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) == CUDA_SUCCESS;
  return {is_found ? function : nullptr};
}

driver_api::driver_api() noexcept {
  if (failure == CUDA_SUCCESS) failure = init(0);
  if (failure == CUDA_SUCCESS) failure = device_count(&devices);
  if ((failure == CUDA_SUCCESS && devices == 0) || failure == CUDA_ERROR_STUB_LIBRARY)
    failure = CUDA_ERROR_NO_DEVICE;
  devices = std::min(devices, max_devices);
  process::watch_for_exit();
}

void throw_cuda_error(CUresult error, char const* doing) { throw runtime_failure{vendor::cuda, error, doing}; }

}  // namespace berth::core

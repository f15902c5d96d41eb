#include "platform/errors.hpp"
#include "platform/foreign_runtime.hpp"

#include <omp.h>

#include <cstdint>

// LLVM starts its offloading library only in a program that has device code, and crashes if asked before that.
extern "C" [[gnu::weak]] void __tgt_rtl_init();  // NOLINT(bugprone-reserved-identifier)

namespace berth::core {
namespace {

class openmp final : public foreign_runtime {
 public:
  openmp() noexcept {
    if (&__tgt_rtl_init != nullptr) __tgt_rtl_init();
  }

  bool is_available() const override { return true; }
  bool runs_on_cuda() const override { return false; }
  bool device_is_host() const override { return omp_get_num_devices() == 0; }

  int current_device() const override {
    return device_is_host() ? omp_get_initial_device() : omp_get_default_device();
  }

  // OpenMP cannot tell.
  std::size_t capacity(placement /*where*/, int /*device*/) const override { return std::size_t{1} << 48; }

  void* allocate(placement /*where*/, int device, std::size_t bytes) const override {
    return omp_target_alloc(bytes, device);
  }
  void release(placement /*where*/, int device, void* block) const override { omp_target_free(block, device); }

  // A target region ends before its thread goes on, unless it is `nowait`. Then it is a child task of the caller.
  void wait(int /*device*/) const override {
#pragma omp taskwait
  }

  void copy(void* to, int to_device, void const* from, int from_device, std::size_t bytes) const override {
    auto const number = [](int device) { return device >= 0 ? device : omp_get_initial_device(); };
    wait(-1);
    int const result = omp_target_memcpy(to, from, bytes, 0, 0, number(to_device), number(from_device));
    if (result != 0) throw runtime_failure{vendor::openmp, result, "copy OpenMP memory"};
  }

  // OpenMP cannot tell.
  placement placement_of(void const* /*pointer*/) const override { return placement::elsewhere; }
};

}  // namespace

foreign_runtime const& linked_openmp_runtime() {
  static openmp const runtime;
  return runtime;
}

}  // namespace berth::core

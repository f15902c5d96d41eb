#pragma once

#include <cstddef>

// HIP's headers cannot share a source file with CUDA's, and OpenMP needs compiler flags. So each is compiled apart,
// behind this interface, which names neither.

namespace berth::core {

enum class placement { device, managed, pinned, elsewhere };

/// Failures other than lack of memory are thrown as runtime_failure.
class foreign_runtime {
 public:
  virtual bool is_available() const = 0;
  /// Whether this runtime is a layer over CUDA, so that the two share their memory.
  virtual bool runs_on_cuda() const = 0;
  /// Whether the host can touch its device memory.
  virtual bool device_is_host() const = 0;
  virtual int current_device() const = 0;
  virtual std::size_t capacity(placement where, int device) const = 0;

  /// Null where memory is short.
  virtual void* allocate(placement where, int device, std::size_t bytes) const = 0;
  virtual void release(placement where, int device, void* block) const = 0;
  /// Waits for the devices that can reach the memory of `device` or, if that is negative, for all.
  virtual void wait(int device) const = 0;
  /// Between the host and this runtime's memory, in any direction. A negative device is the host. Waits.
  virtual void copy(void* to, int to_device, void const* from, int from_device, std::size_t bytes) const = 0;
  virtual placement placement_of(void const* pointer) const = 0;

 protected:
  ~foreign_runtime() = default;
};

foreign_runtime const& linked_hip_runtime();
foreign_runtime const& linked_openmp_runtime();

/// Null unless it was built in.
foreign_runtime const* hip_runtime();
foreign_runtime const* openmp_runtime();

}  // namespace berth::core

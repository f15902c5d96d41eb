#pragma once

#include <berth/berth.h>
#include <berth/errors.hpp>

#include <cuda_runtime_api.h>

#include <exception>
#include <stdexcept>
#include <string>

// Turns the C interface's failures into exceptions, and tells the library how this file is built.

namespace berth::detail {

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline bool const declares_per_thread_streams = (berth_declare_build(BERTH_BUILT_FOR_PER_THREAD_STREAMS), true);
#endif

// Many optimised builds never define NDEBUG, and they must not be slow.
#if defined(BERTH_DEBUG) || (!defined(NDEBUG) && !defined(__OPTIMIZE__))
inline bool const declares_debugging = (berth_declare_build(BERTH_BUILT_FOR_DEBUGGING), true);
#endif

class runtime_category final : public std::error_category {
 public:
  explicit runtime_category(berth_status runtime) noexcept : runtime_(runtime) {}

  char const* name() const noexcept override {
    return runtime_ == BERTH_ERROR_CUDA ? "cuda" : runtime_ == BERTH_ERROR_HIP ? "hip" : "openmp";
  }

  std::string message(int code) const override {
    auto const error = static_cast<cudaError_t>(code);  // The driver and the runtime number their errors alike.
    char text[200];
    if (runtime_ != BERTH_ERROR_CUDA) {
      std::snprintf(text, sizeof text, "error %d", code);
    } else {
      std::snprintf(text, sizeof text, "%s (%s)", cudaGetErrorName(error), cudaGetErrorString(error));
    }
    return text;
  }

 private:
  berth_status runtime_;
};

[[noreturn, gnu::noinline, gnu::cold]] inline void throw_device_error(berth_status runtime, int code,
                                                                      char const* message) {
  // Never destroyed, since exceptions may be thrown after main.
  static auto const* const categories = new runtime_category[3]{
      runtime_category{BERTH_ERROR_CUDA}, runtime_category{BERTH_ERROR_HIP}, runtime_category{BERTH_ERROR_OPENMP}};
  throw device_error{code, categories[runtime - BERTH_ERROR_CUDA], message};
}

[[noreturn, gnu::noinline, gnu::cold]] inline void throw_last_error() {
  berth_error const& error = *berth_last_error();
  switch (error.status) {
    case BERTH_ERROR_OUT_OF_MEMORY:
      throw out_of_memory{error.message, error.requested_bytes, error.used_bytes, error.reserved_bytes,
                          error.largest_free_block};
    case BERTH_ERROR_INVALID_ARGUMENT:
      throw std::invalid_argument{error.message};
    case BERTH_ERROR_CUDA:
    case BERTH_ERROR_HIP:
    case BERTH_ERROR_OPENMP:
      throw_device_error(error.status, error.code, error.message);
    case BERTH_ERROR_SYSTEM: {
      std::string const message = error.message;  // It ends with the code's text, which the exception adds again.
      throw std::system_error{error.code, std::generic_category(), message.substr(0, message.rfind(": "))};
    }
    case BERTH_ERROR_CALLBACK: {
      if (error.callback_tag != BERTH_EXCEPTION_TAG)
        throw out_of_memory{error.message, error.requested_bytes, 0, 0, 0};
      auto* const held = static_cast<std::exception_ptr*>(error.callback_data);
      std::exception_ptr const thrown = *held;
      delete held;
      std::rethrow_exception(thrown);
    }
    default:
      throw std::logic_error{error.message};
  }
}

inline void check(berth_status status) {
  if (status != BERTH_SUCCESS) throw_last_error();
}

/// For a call that gives null when it fails.
template <class T>
T* checked(T* result) {
  if (result == nullptr) throw_last_error();
  return result;
}

/// The same for an allocation, which also gives null for zero bytes.
inline void* checked_block(void* block, std::size_t bytes) {
  if (block == nullptr && bytes != 0) throw_last_error();
  return block;
}

/// Every block is aligned to this at least.
inline constexpr std::size_t least_alignment = 512;

}  // namespace berth::detail

#pragma once

#include "platform/cuda/context.hpp"

#include <berth/berth.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

// What every function of the C interface needs: no exception and no C++ type may cross it.

namespace berth::core {

/// The out-of-memory callback has given up.
class callback_failure : public std::exception {
 public:
  callback_failure(void* data, std::uint64_t tag, std::size_t requested_bytes) noexcept
      : data_(data), tag_(tag), requested_bytes_(requested_bytes) {}
  char const* what() const noexcept override {
    return "berth: cannot allocate: the pool's out-of-memory callback has reported a failure.";
  }
  void* data() const noexcept { return data_; }
  std::uint64_t tag() const noexcept { return tag_; }
  std::size_t requested_bytes() const noexcept { return requested_bytes_; }

 private:
  void* data_;
  std::uint64_t tag_;
  std::size_t requested_bytes_;
};

/// Makes the exception that is being handled this thread's last error.
berth_status record_current_exception() noexcept;

template <class Work>
berth_status status_of(Work work) noexcept {
  try {
    work();
    return BERTH_SUCCESS;
  } catch (...) {
    return record_current_exception();
  }
}

/// What `work` gives, or null if it throws.
template <class Work>
auto pointer_or_null(Work work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (...) {
    record_current_exception();
    return nullptr;
  }
}

/// What a pointer argument points to.
template <class T>
T& required(T* argument) {
  if (argument == nullptr) throw std::invalid_argument{"berth: an argument is null that must not be."};
  return *argument;
}

/// Copies as much of a struct as both sides know of. `to` keeps its size.
template <class Sized>
void copy_sized(Sized& to, Sized const& from) {
  std::size_t const size = std::min(to.size, from.size);
  if (size < sizeof size) throw std::invalid_argument{"berth: a struct's size member has not been set."};
  std::memcpy(reinterpret_cast<char*>(&to) + sizeof size, reinterpret_cast<char const*>(&from) + sizeof size,
              size - sizeof size);
}

inline berth_context to_c(context const& own) noexcept { return {own.handle, own.id, own.device}; }
inline context from_c(berth_context const& given) noexcept {
  return {static_cast<CUcontext>(given.handle), given.id, given.device};
}

}  // namespace berth::core

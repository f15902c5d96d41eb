#pragma once

#include <cstddef>
#include <cstdio>
#include <new>
#include <system_error>

namespace berth {

/// An allocation could not be served, even after waiting for pending frees and trimming every pool.
class out_of_memory : public std::bad_alloc {
 public:
  explicit out_of_memory(char const* message, std::size_t requested, std::size_t used = 0, std::size_t reserved = 0,
                         std::size_t largest_free = 0) noexcept
      : requested_(requested), used_(used), reserved_(reserved), largest_free_(largest_free) {
    std::snprintf(message_, sizeof message_, "%s", message);
  }

  char const* what() const noexcept override { return message_; }
  std::size_t requested_bytes() const noexcept { return requested_; }
  std::size_t used_bytes() const noexcept { return used_; }
  std::size_t reserved_bytes() const noexcept { return reserved_; }
  std::size_t largest_free_block() const noexcept { return largest_free_; }

 private:
  std::size_t requested_, used_, reserved_, largest_free_;
  char message_[512] = {};
};

/// A GPU runtime failed for a reason other than lack of memory. code().value() is that runtime's error number.
class device_error : public std::system_error {
 public:
  using std::system_error::system_error;
};

}  // namespace berth

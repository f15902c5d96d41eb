#pragma once

#include <cstddef>

namespace rig {

/// Makes libberth's calls of operator new fail in this thread. Calls from the tests and the driver are left alone.
class host_failure {
 public:
  /// `success_count` calls succeed first. Then one fails or, if `is_persistent`, all do.
  host_failure(std::size_t success_count, bool is_persistent) noexcept;
  host_failure(host_failure const&) = delete;
  host_failure& operator=(host_failure const&) = delete;
  ~host_failure();

  bool has_failed() const noexcept { return has_failed_; }

  /// For operator new: throws std::bad_alloc if this call is to fail.
  static void check_allocation(void const* return_address);

 private:
  std::size_t success_count_;
  bool is_persistent_, has_failed_ = false;
  host_failure* outer_;
};

}  // namespace rig

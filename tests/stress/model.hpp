#pragma once

#include <cstddef>
#include <cstdint>

/// Random sequences over every operation of one pool. It fails the current test case if two live blocks overlap, a
/// block loses its contents or is reused under pending work, validate() throws, or anything is reserved at the end.
struct model_options {
  std::uint64_t seed = 1;
  std::size_t operation_count = 0;  ///< In each thread.
  unsigned thread_count = 1;
  std::size_t max_block_bytes = 0;
  /// The rare operations, such as suspend and fork, are this many times as likely as usual.
  unsigned rare_weight = 1;
  /// If so, one operation in eight runs with a failure of the host's operator new.
  bool injects_host_failures = true;
};

/// For berth::device_pool, pinned_pool and managed_pool. The calling thread is one of the threads.
template <class Pool>
void run_model(model_options const& options);

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

/// Random use of the public interface. It fails the current test case if two live blocks overlap, a block loses its
/// stamp or is reused or unmapped under pending work, the statistics do not add up, or anything is left at the end.
struct stress_plan {
  std::uint64_t seed = 1;
  std::size_t operations = 0;  ///< In all threads together.
  unsigned threads = 1;
  unsigned streams_per_thread = 4;
  bool expects_errors = false;  ///< Driver calls may fail.
  bool reports = false;  ///< Prints reserved memory and the host heap after each tenth, and checks both are flat.
  std::function<void()> before_start, after_work;
};

void run_stress(stress_plan const& plan);

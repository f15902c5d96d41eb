#pragma once

#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

/// What the suites need of the machine under them. One definition is for the simulator and one for the real
/// runtime, with or without a GPU, so the same object files test all three.
namespace rig {

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

bool is_simulated();
/// Real or simulated.
bool has_gpu();

/// Keeps a stream busy for a while; on the simulator, until something waits for it.
void delay(cudaStream_t stream, int microseconds = 20'000);
/// Queues an empty kernel with programmatic stream serialization.
void launch_programmatic(cudaStream_t stream);
bool is_busy(cudaStream_t stream);
/// Lets the simulator run some of a stream's work.
void let_run(cudaStream_t stream, std::size_t steps);

/// Queues work that writes `value` into a block of at least 4 bytes, or that checks it is there.
void stamp(cudaStream_t stream, void* block, std::size_t bytes, std::uint32_t value);
void verify(cudaStream_t stream, void const* block, std::size_t bytes, std::uint32_t value);
void write_byte(cudaStream_t stream, void* block, std::size_t offset);
void stamp_from_host(void* block, std::size_t bytes, std::uint32_t value);

/// Failed checks of stamps since the last call, and on the simulator each race or misuse of the driver.
/// It does not wait for queued work.
std::vector<std::string> take_faults();

/// While it lives, the simulator counts it as a fault if this thread waits or holds up others, unless memory is
/// short.
class no_waiting {
 public:
  explicit no_waiting(bool applies = true);
  no_waiting(no_waiting const&) = delete;
  no_waiting& operator=(no_waiting const&) = delete;
  ~no_waiting();
};

enum class context_kind { created, green };
bool can_create(context_kind kind);

/// A second context on GPU 0, which is current while this object lives.
class extra_context {
 public:
  explicit extra_context(context_kind kind);
  extra_context(extra_context const&) = delete;
  extra_context& operator=(extra_context const&) = delete;
  ~extra_context();
};

bool under_address_sanitizer();
bool under_compute_sanitizer();

/// Polls for some seconds, for what the driver or the background thread does in its own time.
bool eventually(std::function<bool()> const& holds);

/// Makes a kernel fault, which leaves the context dead.
void crash_a_kernel();
void reset_device();

inline doctest::skip needs_gpu() { return doctest::skip(!has_gpu()); }
inline doctest::skip needs_no_gpu() { return doctest::skip(has_gpu()); }

struct outcome {
  int status = 0;      ///< The exit status, or 128 plus the signal.
  std::string output;  ///< Both stdout and stderr.

  bool says(std::string const& text) const { return output.find(text) != std::string::npos; }
};

/// Runs shell text.
outcome run(std::string const& command);

/// Runs the current test case again in a new process, where in_child() is true. `prefix` is shell text that goes
/// before the command: variables, or a tool.
outcome run_in_child(std::string const& prefix = "");
std::string child_command(std::string const& prefix);
bool in_child();

/// For a test case that needs a process to itself: returns true in that process, and checks its result in this one.
bool is_isolated(std::string const& prefix = "");

/// Runs `work` in a forked child, and gives its exit status.
int status_of_forked(std::function<int()> const& work);

/// A new, empty folder, which is removed with this object.
class scratch_folder {
 public:
  scratch_folder();
  scratch_folder(scratch_folder const&) = delete;
  scratch_folder& operator=(scratch_folder const&) = delete;
  ~scratch_folder();

  std::string const path;
};

}  // namespace rig

#define REQUIRE_CUDA(call) REQUIRE((call) == cudaSuccess)

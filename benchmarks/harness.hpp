#pragma once

#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// A benchmark is named group/workload/subject. report.py compares the subjects of each workload.

namespace bench {

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

inline void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error{cudaGetErrorName(result)};
}

/// Never destroyed: PyTorch and RMM go on using a stream, and telling it by its handle, after its blocks are freed.
class stream {
 public:
  stream() { check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking)); }
  stream(stream const&) = delete;
  stream& operator=(stream const&) = delete;

  operator cudaStream_t() const { return handle_; }
  void wait() const { check(cudaStreamSynchronize(handle_)); }

 private:
  cudaStream_t handle_ = nullptr;
};

/// Queues a kernel that takes about this long.
void keep_gpu_busy(cudaStream_t on, int microseconds);

/// The library calls a benchmark many times, so its job is kept, warm, until the next benchmark starts.
struct current_job {
  static inline std::string name;
  static inline std::shared_ptr<void> job;

  static void end() {
    job.reset();
    name.clear();
  }
};

template <class Job>
double slowest_thousandth(Job& job, std::size_t steps) {
  std::vector<double> times(steps);
  auto before = std::chrono::steady_clock::now();
  for (double& each : times) {
    job();
    auto const after = std::chrono::steady_clock::now();
    each = std::chrono::duration<double, std::nano>(after - std::exchange(before, after)).count();
  }
  auto const rank = times.begin() + static_cast<std::ptrdiff_t>(steps * 999 / 1000);
  std::nth_element(times.begin(), rank, times.end());
  return *rank;
}

/// Times one call of the job that `make` gives. The 99.9th percentile comes from further calls, and includes one
/// reading of the clock.
template <class Make>
void add(std::string const& name, Make make) {
  auto const run = [name, make](benchmark::State& state) {
    using job_type = typename decltype(make())::element_type;
    if (current_job::name != name) {
      current_job::job.reset();
      current_job::job = make();
      current_job::name = name;
      auto const warm = std::chrono::steady_clock::now() +
                        std::chrono::milliseconds{name.find("thread") != std::string::npos ? 400 : 60};
      do (*static_cast<job_type*>(current_job::job.get()))();
      while (std::chrono::steady_clock::now() < warm);
    }
    job_type& job = *static_cast<job_type*>(current_job::job.get());
    for ([[maybe_unused]] auto each : state) job();
    auto const steps = static_cast<std::size_t>(state.iterations());
    if (steps >= 1000) state.counters["p99.9"] = slowest_thousandth(job, std::min<std::size_t>(steps, 50'000));
  };
  benchmark::RegisterBenchmark(name.c_str(), run)
      ->UseRealTime()
      ->MinTime(0.015)
      ->Repetitions(3)
      ->ReportAggregatesOnly();
}

/// Times one call of a new job, again and again, for what happens only the first time.
/// finish(job, counters) follows.
template <class Make, class Finish>
void add_cold(std::string const& name, Make make, Finish finish, int repetitions = 5) {
  auto const run = [make, finish](benchmark::State& state) {
    current_job::end();
    auto const job = make();
    for ([[maybe_unused]] auto each : state) (*job)();
    finish(*job, state.counters);
  };
  benchmark::RegisterBenchmark(name.c_str(), run)
      ->UseRealTime()
      ->Iterations(1)
      ->Repetitions(repetitions)
      ->ReportAggregatesOnly();
}

template <class Make>
void add_cold(std::string const& name, Make make) {
  add_cold(name, make, [](auto& /*job*/, auto& /*counters*/) {});
}

/// A job from a function object.
template <class Step>
std::shared_ptr<Step> job(Step step) {
  return std::make_shared<Step>(std::move(step));
}

inline std::string size_name(std::size_t bytes) {
  if (bytes >= GiB) return std::to_string(bytes / GiB) + " GiB";
  if (bytes >= MiB) return std::to_string(bytes / MiB) + " MiB";
  return bytes >= KiB ? std::to_string(bytes / KiB) + " KiB" : std::to_string(bytes) + " B";
}

void add_server_benchmarks();
void add_pipeline_benchmarks();
void add_buffer_benchmarks();
void add_device_benchmarks();
void add_pinned_benchmarks();
void add_interface_benchmarks();
void add_thrust_benchmarks();

/// Where the program is: its plug-ins and traces lie beside it.
std::string own_folder();

}  // namespace bench

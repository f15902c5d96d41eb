#include "harness.hpp"

#include <berth/has_device.hpp>

#include <cstdlib>
#include <filesystem>
#include <iostream>

std::string bench::own_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

int main(int count, char** arguments) try {
  // Streams that share one of the GPU's queues wait for each other, whatever the allocator. The default is 8.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  benchmark::Initialize(&count, arguments);
  if (benchmark::ReportUnrecognizedArguments(count, arguments)) return 1;
  if (!berth::has_device()) throw std::runtime_error{"the benchmarks need a GPU, and this machine has none"};
  cudaDeviceProp device{};
  bench::check(cudaGetDeviceProperties(&device, 0));
  bench::check(cudaSetDevice(0));
  benchmark::AddCustomContext("gpu", device.name);

  bench::add_server_benchmarks();
  bench::add_pipeline_benchmarks();
  bench::add_pinned_benchmarks();
  bench::add_device_benchmarks();
  bench::add_interface_benchmarks();
  bench::add_thrust_benchmarks();
  bench::add_buffer_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
  bench::current_job::job.reset();
  benchmark::ClearRegisteredBenchmarks();
  return 0;
} catch (std::exception const& error) {
  std::cerr << "bench: " << error.what() << '\n';
  return 1;
}

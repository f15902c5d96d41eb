// Buffers that are made and dropped, buffers that grow, and a pool that sleeps.

#include "subjects.hpp"

#include <berth/device_buffer.hpp>

#include <thrust/device_vector.h>

namespace bench {

namespace {

using bytes_on_device = berth::device_buffer<char>;
constexpr std::size_t piece_bytes = 8 * MiB, appended_bytes = 4 * GiB, sleeping_bytes = 12 * GiB;

/// What each way of appending starts with. Only berth and RMM use a pool, which starts empty.
struct appending {
  stream on;
  thrust::device_vector<char> piece = thrust::device_vector<char>(piece_bytes);
  std::size_t peak_bytes = 0;
  std::function<void(appending&)> append_all;

  void operator()() { append_all(*this), on.wait(); }
};

/// make(job) gives what is timed. What that holds is dropped after the clock has stopped.
template <class Make>
void add_appending(std::string const& name, Make make) {
  auto const prepare = [make] {
    auto made = std::make_shared<appending>();
    made->append_all = make(*made);
    return made;
  };
  auto const report = [](appending& done, auto& counters) {
    counters["reserved"] = static_cast<double>(done.peak_bytes) / appended_bytes;
  };
  add_cold("appending/4 GiB in pieces of 8 MiB/" + name, prepare, report, 3);
}

void add_appending() {
  add_appending("berth", [](appending& with) {
    auto const whole =
        std::make_shared<bytes_on_device>(bytes_on_device::allocator_type{with.on, berth::device_pool{}});
    return [whole](appending& job) {
      while (whole->size() < appended_bytes) whole->append(job.piece);
      job.peak_bytes = whole->get_allocator().pool().statistics().peak_reserved_bytes;
    };
  });
  add_appending("thrust::device_vector", [](appending& /*with*/) {
    return [whole = std::make_shared<thrust::device_vector<char>>()](appending& job) {
      while (whole->size() < appended_bytes) whole->insert(whole->end(), job.piece.begin(), job.piece.end());
      check(cudaDeviceSynchronize());
    };
  });
  if_installed("rmm", "RMM pool, grown", [](std::string const& /*name*/, auto const& make) {
    add_appending("rmm::device_uvector", [make](appending& /*with*/) {
      return [rmm = make()](appending& job) {
        rmm->target->append_with_doubling(job.piece.data().get(), piece_bytes, appended_bytes, job.on);
        job.peak_bytes = rmm->peak_reserved_bytes();
      };
    });
  });
  add_appending("copies alone", [](appending& /*with*/) {
    return [whole = std::make_shared<thrust::device_vector<char>>(appended_bytes)](appending& job) {
      for (std::size_t at = 0; at < appended_bytes; at += piece_bytes) {
        check(cudaMemcpyAsync(whole->data().get() + at, job.piece.data().get(), piece_bytes, cudaMemcpyDefault,
                              job.on));
      }
    };
  });
}

void add_making() {
  for (std::size_t const bytes : {4 * KiB, 64 * MiB}) {
    std::string const stem = "buffer, made and dropped/" + size_name(bytes) + "/";
    add(stem + "berth", [bytes] {
      return job(
          [bytes, on = cudaStream_t{stream{}}] { benchmark::DoNotOptimize(bytes_on_device(bytes, on).data()); });
    });
    add(stem + "berth, allocator kept", [bytes] {
      return job([bytes, kept = bytes_on_device::allocator_type{cudaStream_t{stream{}}}] {
        benchmark::DoNotOptimize(bytes_on_device(bytes, kept).data());
      });
    });
    if_installed("rmm", "RMM pool", [=](std::string const& /*name*/, auto const& make) {
      add(stem + "rmm::device_uvector", [=] {
        return job([bytes, on = cudaStream_t{stream{}}, rmm = make()] { rmm->target->make_uvector(bytes, on); });
      });
      add(stem + "cuda::buffer", [=] {
        return job(
            [bytes, on = cudaStream_t{stream{}}, rmm = make()] { rmm->target->make_cuda_buffer(bytes, on); });
      });
    });
  }
}

template <class Work>
double milliseconds_of(Work work) {
  auto const start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

std::size_t free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

void sleep_and_wake(benchmark::State& state) {
  current_job::end();
  stream const on;
  berth::device_pool const pool;
  bytes_on_device held(sleeping_bytes, {on, pool});
  auto const keep = [&] { pool.suspend(berth::contents::keep); };
  auto const resume = [&] { pool.resume(); };
  for ([[maybe_unused]] auto once : state) {
    std::size_t const before = free_device_bytes();
    state.counters["discard, ms"] = milliseconds_of([&] { pool.suspend(berth::contents::discard); });
    state.counters["percent returned"] = 100.0 * static_cast<double>(free_device_bytes() - before) / sleeping_bytes;
    state.counters["resume after discard, ms"] = milliseconds_of(resume);
    state.counters["first keep, ms"] = milliseconds_of(keep);
    resume();
    state.counters["keep, ms"] = milliseconds_of(keep);
    state.counters["resume after keep, ms"] = milliseconds_of(resume);
  }
  berth::pinned_pool::get_default().trim();

  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, GiB));
  auto const copies = [&](void* to, void const* from) {
    return milliseconds_of([&] {
      for (std::size_t i = 0; i < sleeping_bytes / GiB; ++i) check(cudaMemcpy(to, from, GiB, cudaMemcpyDefault));
    });
  };
  state.counters["copies out alone, ms"] = copies(pinned, held.data());
  state.counters["copies in alone, ms"] = copies(held.data(), pinned);
  check(cudaFreeHost(pinned));
}

}  // namespace

void add_buffer_benchmarks() {
  add_making();
  add_appending();
  benchmark::RegisterBenchmark("suspending/12 GiB/berth", sleep_and_wake)->Iterations(1);
}

}  // namespace bench

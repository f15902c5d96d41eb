// A Thrust pipeline: upload, sort by key, sum each group, keep the odd sums, download.

#include "programs.hpp"

#include <berth/par.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/stream_vector.hpp>

#include <thrust/copy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <numeric>
#include <random>

namespace bench {

namespace {

struct is_odd {
  __host__ __device__ bool operator()(int value) const { return (value & 1) != 0; }
};

struct input {
  berth::pinned_vector<int> keys, values;
  std::size_t odd_sums = 0;

  explicit input(std::size_t count) : keys(count), values(count) {
    std::mt19937 random{1};
    std::vector<int> sums(count / 16);
    for (std::size_t i = 0; i < count; ++i) {
      keys[i] = static_cast<int>(random() % sums.size());
      sums[static_cast<std::size_t>(keys[i])] += values[i] = static_cast<int>(random() % 100);
    }
    odd_sums = static_cast<std::size_t>(std::count_if(sums.begin(), sums.end(), is_odd{}));
  }
};

/// `columns` are the keys, the values, and three of scratch.
template <class Policy>
void summarise(input const& given, Policy policy, cudaStream_t on, std::array<int*, 5> columns) {
  auto const [keys, values, groups, sums, kept] = columns;
  std::size_t const count = given.keys.size();
  check(cudaMemcpyAsync(keys, given.keys.data(), count * sizeof(int), cudaMemcpyHostToDevice, on));
  check(cudaMemcpyAsync(values, given.values.data(), count * sizeof(int), cudaMemcpyHostToDevice, on));
  thrust::sort_by_key(policy, keys, keys + count, values);
  int* const sums_end = thrust::reduce_by_key(policy, keys, keys + count, values, groups, sums).second;
  std::vector<int> out(static_cast<std::size_t>(thrust::copy_if(policy, sums, sums_end, kept, is_odd{}) - kept));
  check(cudaMemcpyAsync(out.data(), kept, out.size() * sizeof(int), cudaMemcpyDeviceToHost, on));
  check(cudaStreamSynchronize(on));
  if (out.size() != given.odd_sums) throw std::runtime_error{"a wrong answer"};
}

struct temporaries {
  using value_type = char;
  peer* from;
  cudaStream_t on;

  char* allocate(std::size_t bytes) const { return static_cast<char*>(from->allocate(bytes, on)); }
  void deallocate(char* block, std::size_t bytes) const { from->deallocate(block, bytes, on); }
};

void with_blocks(input const& given, peer& from, cudaStream_t on) {
  std::size_t const bytes = given.keys.size() * sizeof(int);
  scoped_block const a{from, bytes, on}, b{from, bytes, on}, c{from, bytes, on}, d{from, bytes, on},
      e{from, bytes, on};
  temporaries scratch{&from, on};
  summarise(given, thrust::cuda::par_nosync(scratch).on(on), on,
            {a.data(), b.data(), c.data(), d.data(), e.data()});
}

template <class Vector, class Policy, class... Allocator>
void with_vectors(input const& given, Policy policy, cudaStream_t on, Allocator const&... allocator) {
  std::size_t const count = given.keys.size();
  Vector a(count, allocator...), b(count, allocator...), c(count, allocator...), d(count, allocator...),
      e(count, allocator...);
  summarise(given, policy, on, {a.data().get(), b.data().get(), c.data().get(), d.data().get(), e.data().get()});
}

struct berth_blocks {
  berth::device_pool pool;

  void* allocate(std::size_t bytes, cudaStream_t on) { return pool.allocate(on, bytes); }
  void deallocate(void* block, std::size_t bytes, cudaStream_t on) { pool.deallocate(on, block, bytes); }
  std::size_t peak_reserved_bytes() const { return pool.statistics().peak_reserved_bytes; }
};

struct load {
  char const* name;
  std::size_t rows;
  unsigned threads;
  bool long_kernels;
};

/// make_step(input, stream) gives what one thread repeats. peak() gives the mebibytes reserved.
template <class MakeStep, class Peak>
void run(benchmark::State& state, load const& asked, MakeStep make_step, Peak peak) {
  input const given{asked.rows};
  timed_threads threads;
  for (unsigned i = 0; i < asked.threads; ++i) {
    auto const step = make_step(given, program_streams()[i]);
    step();  // Loading a kernel waits for the long ones.
    threads.add_worker(step);
  }
  if (asked.long_kernels) threads.add_long_kernels();
  threads.run(state);
  state.counters["device MiB"] = peak();
}

void run_on_blocks(benchmark::State& state, load const& asked, provider const& provide) {
  std::vector<std::shared_ptr<peer>> kept;
  std::set<peer const*> used;
  auto const make_step = [&](input const& given, cudaStream_t on) {
    peer* const from = kept.emplace_back(provide(9 * asked.rows * sizeof(int) + MiB)).get();
    used.insert(from);
    return [&given, from, on] { with_blocks(given, *from, on); };
  };
  run(state, asked, make_step, [&] { return peak_mebibytes(used); });
}

void run_on_stream_vectors(benchmark::State& state, load const& asked) {
  berth::device_pool const pool;
  auto const make_step = [&](input const& given, cudaStream_t on) {
    return [&, on] {
      berth::stream_vector<int>::allocator_type const allocator{on, pool};
      with_vectors<berth::stream_vector<int>>(given, berth::par_nosync(allocator), on, allocator);
    };
  };
  run(state, asked, make_step, [&] { return static_cast<double>(pool.statistics().peak_reserved_bytes) / MiB; });
}

void run_on_defaults(benchmark::State& state, load const& asked) {
  auto const make_step = [](input const& given, cudaStream_t on) {
    return [&given, on] { with_vectors<thrust::device_vector<int>>(given, thrust::cuda::par.on(on), on); };
  };
  run(state, asked, make_step, [] { return 0; });
}

}  // namespace

void add_pipeline_benchmarks() {
  std::vector<std::pair<std::string, std::function<provider()>>> subjects{
      {"preallocated", [] { return preallocating(false); }},
      {"berth", [] { return sharing(std::make_shared<as_peer<berth_blocks>>()); }},
      {"cudaMallocAsync", [] { return sharing(std::make_shared<as_peer<driver_pool>>()); }},
      {"cudaMallocAsync, a pool a stream", []() -> provider {
         return [](std::size_t /*most_bytes*/) { return std::make_shared<as_peer<driver_pool>>(); };
       }}};
  if (auto* const make = plug_in("rmm")) {
    subjects.emplace_back("RMM", [make] { return sharing(std::shared_ptr<peer>{make("RMM pool, grown")}); });
  }
  if (auto* const make = plug_in("torch")) {
    subjects.emplace_back("PyTorch", [make] { return sharing(std::shared_ptr<peer>{make("PyTorch")}); });
  }
  for (load const asked : {load{"10,000 rows, 1 thread, quiet", 10'000, 1, false},
                           load{"10,000 rows, 6 threads, long kernels", 10'000, 6, true},
                           load{"4,000,000 rows, 4 threads, long kernels", 4'000'000, 4, true}}) {
    std::string const stem = "pipeline/" + std::string{asked.name} + "/";
    for (auto const& [name, make] : subjects) {
      add_program(stem + name,
                  [asked, make = make](benchmark::State& state) { run_on_blocks(state, asked, make()); });
    }
    add_program(stem + "berth, stream_vector",
                [asked](benchmark::State& state) { run_on_stream_vectors(state, asked); });
    add_program(stem + "Thrust's default", [asked](benchmark::State& state) { run_on_defaults(state, asked); });
  }
}

}  // namespace bench

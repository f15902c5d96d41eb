#pragma once

// What the benchmarks of whole programs share.

#include "subjects.hpp"

#include <array>
#include <functional>
#include <set>
#include <thread>

namespace bench {

using clock = std::chrono::steady_clock;

/// Every program uses the same few streams, so that each has one of the GPU's queues to itself.
inline std::array<stream, 11> const& program_streams() {
  static std::array<stream, 11> const streams;
  return streams;
}
inline constexpr std::size_t long_kernel_stream = 8, graph_stream = 9, bystander_stream = 10;

/// Gives a thread its allocator, which may be every thread's. The thread has at most `most_bytes` live.
using provider = std::function<std::shared_ptr<peer>(std::size_t most_bytes)>;

/// Any subject whose calls name the stream, behind the same virtual calls as the plug-ins.
template <class Subject>
class as_peer final : public peer {
 public:
  void* allocate(std::size_t bytes, cudaStream_t on) override { return subject_.allocate(bytes, on); }
  void deallocate(void* block, std::size_t bytes, cudaStream_t on) override {
    subject_.deallocate(block, bytes, on);
  }
  std::size_t peak_reserved_bytes() const override { return subject_.peak_reserved_bytes(); }

 private:
  Subject subject_;
};

/// One thread's memory, got in advance. Blocks are laid end to end until all have been freed.
class preallocated final : public peer {
 public:
  preallocated(std::size_t bytes, bool is_pinned) : bytes_(bytes), is_pinned_(is_pinned) {
    check(is_pinned ? cudaMallocHost(&start_, bytes + slack) : cudaMalloc(&start_, bytes + slack));
  }
  preallocated(preallocated const&) = delete;
  preallocated& operator=(preallocated const&) = delete;
  ~preallocated() override { is_pinned_ ? cudaFreeHost(start_) : cudaFree(start_); }

  void* allocate(std::size_t bytes, cudaStream_t /*on*/) override {
    if (live_++ == 0) used_ = 0;
    if (used_ + bytes > bytes_ + slack) throw std::runtime_error{"too little was preallocated"};
    return start_ + std::exchange(used_, used_ + (bytes + 511) / 512 * 512);
  }
  void deallocate(void* /*block*/, std::size_t /*bytes*/, cudaStream_t /*on*/) override { --live_; }
  std::size_t peak_reserved_bytes() const override { return bytes_; }

 private:
  static constexpr std::size_t slack = 8 * KiB;

  char* start_ = nullptr;
  std::size_t bytes_, used_ = 0, live_ = 0;
  bool is_pinned_;
};

inline provider preallocating(bool is_pinned) {
  return [is_pinned](std::size_t bytes) { return std::make_shared<preallocated>(bytes, is_pinned); };
}

inline provider sharing(std::shared_ptr<peer> one) {
  return [one = std::move(one)](std::size_t /*most_bytes*/) { return one; };
}

inline double peak_mebibytes(std::set<peer const*> const& allocators) {
  std::size_t total = 0;
  for (peer const* each : allocators) total += each->peak_reserved_bytes();
  return static_cast<double>(total) / MiB;
}

/// A block for the length of a scope.
class scoped_block {
 public:
  scoped_block(peer& from, std::size_t bytes, cudaStream_t on)
      : from_(from), bytes_(bytes), on_(on), block_(from.allocate(bytes, on)), start_(from.address_of(block_)) {}
  scoped_block(scoped_block const&) = delete;
  scoped_block& operator=(scoped_block const&) = delete;
  ~scoped_block() { from_.deallocate(block_, bytes_, on_); }

  int* data() const { return static_cast<int*>(start_); }

 private:
  peer& from_;
  std::size_t bytes_;
  cudaStream_t on_;
  void* block_;
  void* start_;
};

/// Runs steps in a loop, each in a thread of its own, and keeps the times of those that end after a warm-up.
class timed_threads {
 public:
  using step = std::function<void()>;

  void add_worker(step each) { loops_.push_back({std::move(each), role::worker, {}}); }
  void add_background(step each) { loops_.push_back({std::move(each), role::background, {}}); }

  /// Keeps one kernel of 50 ms running at all times.
  void add_long_kernels() {
    add_background([on = &program_streams()[long_kernel_stream]] { keep_gpu_busy(*on, 50'000), on->wait(); });
  }

  /// Adds a bystander, which launches an empty kernel each millisecond and never allocates. BENCH_SECONDS sets how
  /// long the run lasts.
  void run(benchmark::State& state) {
    loops_.push_back(
        {[on = &program_streams()[bystander_stream]] { keep_gpu_busy(*on, 0), on->wait(); }, role::bystander, {}});
    char const* given = std::getenv("BENCH_SECONDS");
    std::chrono::duration<double> const length{given != nullptr ? std::stod(given) : 1};
    auto const warm = clock::now() + std::chrono::milliseconds{400};
    auto const end = warm + std::chrono::duration_cast<clock::duration>(length);
    for ([[maybe_unused]] auto once : state) {
      std::vector<std::thread> threads;
      threads.reserve(loops_.size());
      for (loop& each : loops_) threads.emplace_back([&] { repeat(each, warm, end); });
      for (std::thread& each : threads) each.join();
    }
    std::vector<float> const times = sorted_times(role::worker);
    state.counters["per second"] = static_cast<double>(times.size()) / length.count();
    state.counters["p99"] = quantile(times, 0.99);
    state.counters["p99.9"] = quantile(times, 0.999);
    state.counters["bystander"] = quantile(sorted_times(role::bystander), 1);
  }

 private:
  enum class role { worker, background, bystander };
  struct loop {
    step once;
    role part;
    std::vector<float> nanoseconds;
  };

  static void repeat(loop& own, clock::time_point warm, clock::time_point end) {
    check(cudaSetDevice(0));
    for (auto start = clock::now(); start < end; start = clock::now()) {
      own.once();
      auto const done = clock::now();
      if (done > warm) own.nanoseconds.push_back(std::chrono::duration<float, std::nano>(done - start).count());
      if (own.part == role::bystander) std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
  }

  std::vector<float> sorted_times(role part) const {
    std::vector<float> all;
    for (loop const& each : loops_) {
      if (each.part == part) all.insert(all.end(), each.nanoseconds.begin(), each.nanoseconds.end());
    }
    std::sort(all.begin(), all.end());
    return all;
  }

  static double quantile(std::vector<float> const& sorted, double share) {
    return sorted.empty() ? 0 : sorted[static_cast<std::size_t>(share * static_cast<double>(sorted.size() - 1))];
  }

  std::vector<loop> loops_;
};

/// Registers a program, which calls timed_threads::run once.
template <class Program>
void add_program(std::string const& name, Program program) {
  benchmark::RegisterBenchmark(name.c_str(), program)->UseRealTime()->Iterations(1);
}

}  // namespace bench

#pragma once

#include "harness.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <random>
#include <thread>

// A Subject is an allocator under test. Its on(stream) gives a handle, kept as a container keeps its allocator,
// with allocate(bytes) and deallocate(block, bytes). One step of each workload is one free and one allocation.

namespace bench {

template <class Subject>
using handle_of = decltype(std::declval<Subject&>().on(nullptr));

struct sized_block {
  void* start = nullptr;
  std::size_t bytes = 0;
};

/// `live` blocks with log-uniform sizes. Each step replaces one at random.
struct churn_shape {
  std::size_t live, smallest, largest;
};

template <class Subject>
class churn {
 public:
  churn(std::shared_ptr<Subject> subject, churn_shape shape, unsigned seed = 1)
      : subject_(std::move(subject)), handle_(subject_->on(stream_)), blocks_(shape.live) {
    std::mt19937_64 random{seed};
    std::uniform_real_distribution<> exponent{std::log(shape.smallest), std::log(shape.largest)};
    auto const size = [&] { return static_cast<std::uint32_t>(std::exp(exponent(random))); };
    for (auto& each : plan_) each = {static_cast<std::uint32_t>(random() % shape.live), size()};
    for (auto& each : blocks_) each.bytes = size(), each.start = handle_.allocate(each.bytes);
  }
  churn(churn const&) = delete;
  churn& operator=(churn const&) = delete;
  ~churn() {
    for (auto const& each : blocks_) handle_.deallocate(each.start, each.bytes);
  }

  void operator()() {
    auto const [slot, bytes] = plan_[next_++ % plan_.size()];
    sized_block& replaced = blocks_[slot];
    handle_.deallocate(replaced.start, replaced.bytes);
    replaced = {handle_.allocate(bytes), bytes};
  }

  cudaStream_t own_stream() const { return stream_; }

 private:
  std::shared_ptr<Subject> subject_;
  stream stream_;
  handle_of<Subject> handle_;
  std::vector<sized_block> blocks_;
  std::array<std::pair<std::uint32_t, std::uint32_t>, 1 << 16> plan_;
  std::size_t next_ = 0;
};

template <class Subject>
struct pair {
  std::shared_ptr<Subject> subject;
  std::size_t bytes;
  stream own;
  handle_of<Subject> handle = subject->on(own);

  pair(std::shared_ptr<Subject> subject, std::size_t bytes) : subject(std::move(subject)), bytes(bytes) {}

  void operator()() {
    void* block = handle.allocate(bytes);
    benchmark::DoNotOptimize(block);
    handle.deallocate(block, bytes);
  }
};

/// Threads that each repeat a job of their own for as long as this object lives.
class companions {
 public:
  template <class Make>
  companions(unsigned count, Make make) {
    std::atomic<unsigned> ready{0};
    for (unsigned i = 0; i < count; ++i) {
      threads_.emplace_back([this, &ready, make, i] {
        check(cudaSetDevice(0));
        auto const own = make(i);
        for (++ready; !stop_.load(std::memory_order_relaxed);) (*own)();
      });
    }
    while (ready < count) std::this_thread::yield();
  }
  companions(companions const&) = delete;
  companions& operator=(companions const&) = delete;
  ~companions() {
    stop_ = true;
    for (std::thread& each : threads_) each.join();
  }

 private:
  alignas(128) std::atomic<bool> stop_{false};
  std::vector<std::thread> threads_;
};

/// The time of a step in one thread, while the others do the same on streams of their own.
template <class Subject>
struct threads {
  static constexpr churn_shape shape{100, 256, MiB};

  churn<Subject> own;
  companions others;

  threads(std::shared_ptr<Subject> const& subject, unsigned count)
      : own(subject, shape), others(count - 1, [subject](unsigned i) {
          return std::make_shared<churn<Subject>>(subject, shape, i + 2);
        }) {}
  void operator()() { own(); }
};

/// While kernels of 100 µs run back to back on the same stream.
template <class Subject>
struct busy_gpu {
  churn<Subject> own;
  companions launcher;

  busy_gpu(std::shared_ptr<Subject> const& subject, churn_shape shape)
      : own(subject, shape), launcher(1, [on = own.own_stream()](unsigned /*index*/) {
          return job([on] {
            for (int i = 0; i < 4; ++i) keep_gpu_busy(on, 100);
            check(cudaStreamSynchronize(on));
          });
        }) {}
  void operator()() { own(); }
};

/// This thread allocates 4 KiB blocks, and hands them in batches of 256 to another, which frees them.
template <class Subject>
class remote_free {
 public:
  explicit remote_free(std::shared_ptr<Subject> subject)
      : subject_(std::move(subject)), handle_(subject_->on(stream_)) {
    consumer_ = std::make_unique<companions>(1, [this](unsigned /*index*/) {
      return job([this, own = subject_->on(stream_)]() mutable {
        std::size_t const done = freed_.load(std::memory_order_relaxed);
        if (done == handed_.load(std::memory_order_acquire)) return;
        for (std::size_t i = done; i < done + batch; ++i) own.deallocate(ring_[i % ring_.size()], 4 * KiB);
        freed_.store(done + batch, std::memory_order_release);
      });
    });
  }
  remote_free(remote_free const&) = delete;
  remote_free& operator=(remote_free const&) = delete;
  ~remote_free() {
    consumer_.reset();
    for (std::size_t i = freed_; i < made_; ++i) handle_.deallocate(ring_[i % ring_.size()], 4 * KiB);
  }

  void operator()() {
    ring_[made_++ % ring_.size()] = handle_.allocate(4 * KiB);
    if (made_ % batch != 0) return;
    handed_.store(made_, std::memory_order_release);
    while (made_ + batch - freed_.load(std::memory_order_acquire) > ring_.size()) {
    }
  }

 private:
  static constexpr std::size_t batch = 256;

  std::shared_ptr<Subject> subject_;
  stream stream_;
  handle_of<Subject> handle_;
  std::array<void*, 4 * batch> ring_{};
  std::size_t made_ = 0;
  alignas(128) std::atomic<std::size_t> handed_{0};
  alignas(128) std::atomic<std::size_t> freed_{0};
  std::unique_ptr<companions> consumer_;
};

/// Each 64 KiB block is allocated on one stream and freed on another.
template <class Subject>
struct handoff {
  std::shared_ptr<Subject> subject;
  stream producer, consumer;
  handle_of<Subject> from = subject->on(producer), to = subject->on(consumer);

  explicit handoff(std::shared_ptr<Subject> subject) : subject(std::move(subject)) {}
  void operator()() { to.deallocate(from.allocate(64 * KiB), 64 * KiB); }
};

inline constexpr churn_shape small{1000, 256, 64 * KiB}, crowded{20'000, 256, 64 * KiB};

/// The five main workloads. `make` gives a new subject.
template <class Make>
void add_main_workloads(std::string const& group, std::string const& name, Make make, std::size_t largest_mixed) {
  using subject = typename decltype(make())::element_type;
  add(group + "/pair/" + name, [=] { return std::make_shared<pair<subject>>(make(), 4 * KiB); });
  add(group + "/small/" + name, [=] { return std::make_shared<churn<subject>>(make(), small); });
  add(group + "/mixed/" + name,
      [=] { return std::make_shared<churn<subject>>(make(), churn_shape{1000, 256, largest_mixed}); });
  add(group + "/crowded/" + name, [=] { return std::make_shared<churn<subject>>(make(), crowded); });
  add(group + "/8 threads/" + name, [=] { return std::make_shared<threads<subject>>(make(), 8); });
}

/// A new pool's first block, which it must get from the driver.
template <class Make>
void add_first_calls(std::string const& group, std::string const& name, Make make) {
  using subject = typename decltype(make())::element_type;
  for (std::size_t const bytes : {std::size_t{64}, MiB, GiB}) {
    add_cold(group + ", cold/" + size_name(bytes) + "/" + name,
             [=] { return std::make_shared<pair<subject>>(make(), bytes); });
  }
}

template <class Make>
void add_other_workloads(std::string const& group, std::string const& name, Make make) {
  using subject = typename decltype(make())::element_type;
  add(group + "/16 threads/" + name, [=] { return std::make_shared<threads<subject>>(make(), 16); });
  add(group + "/busy GPU/" + name, [=] { return std::make_shared<busy_gpu<subject>>(make(), small); });
  add(group + "/freed by another thread/" + name, [=] { return std::make_shared<remote_free<subject>>(make()); });
  add(group + "/handed between streams/" + name, [=] { return std::make_shared<handoff<subject>>(make()); });
  for (std::size_t const bytes : {std::size_t{64}, MiB, GiB}) {
    add(group + "/pair of " + size_name(bytes) + "/" + name,
        [=] { return std::make_shared<pair<subject>>(make(), bytes); });
  }
}

}  // namespace bench

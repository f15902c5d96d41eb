// A server. Each request is staged in pinned memory, sent through three kernels, fetched and checked.

#include "programs.hpp"

#include <berth/device_allocator.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/stream_ordered.hpp>

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

namespace bench {

namespace {

__global__ void add_one(int const* in, int* out, std::size_t count) {
  std::size_t const stride = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) out[i] = in[i] + 1;
}

void run_layer(scoped_block const& in, scoped_block const& out, std::size_t count, cudaStream_t on) {
  auto const blocks = static_cast<unsigned>(std::min<std::size_t>(256, count / 256 + 1));
  add_one<<<blocks, 256, 0, on>>>(in.data(), out.data(), count);
}

template <class Plain, class Pool>
class berth_peer final : public peer {
 public:
  berth_peer(bool names_stream, std::size_t limit) : names_stream_(names_stream) {
    pool_.set_limit(limit);
    for (cudaStream_t on : program_streams()) ordered_.emplace(on, handle{{on, pool_}});
  }

  void* allocate(std::size_t bytes, cudaStream_t on) override {
    return names_stream_ ? ordered_.at(on).allocate(bytes) : pool_.allocate_sync(bytes);
  }
  void deallocate(void* block, std::size_t bytes, cudaStream_t on) override {
    names_stream_ ? ordered_.at(on).deallocate(block, bytes) : pool_.deallocate_sync(block, bytes);
  }
  std::size_t peak_reserved_bytes() const override { return pool_.statistics().peak_reserved_bytes; }

 private:
  using handle = allocator_handle<berth::stream_ordered<Plain>>;

  Pool pool_;
  std::map<cudaStream_t, handle> ordered_;
  bool names_stream_;
};

struct server_memory {
  provider device, pinned;
  provider in_graphs = preallocating(false);  // For allocators that cannot serve a capture as they are.
};

server_memory berth_memory(bool staging_names_stream, std::size_t limit = berth::unlimited) {
  using on_device = berth_peer<berth::device_allocator<char>, berth::device_pool>;
  using pinned = berth_peer<berth::pinned_allocator<char>, berth::pinned_pool>;
  provider const device = sharing(std::make_shared<on_device>(true, limit));
  return {device, sharing(std::make_shared<pinned>(staging_names_stream, limit)), device};
}

struct server_load {
  char const* name;
  unsigned workers;
  std::size_t smallest, largest;
  bool long_kernels, graphs;
};

class worker {
 public:
  worker(server_memory const& memory, server_load const& asked, std::vector<int> const& source, unsigned seed)
      : device(memory.device(3 * asked.largest)),
        pinned(memory.pinned(2 * asked.largest)),
        on_(program_streams()[seed]),
        source_(source),
        random_(seed),
        exponent_(std::log(asked.smallest), std::log(asked.largest)) {}

  void serve_one() {
    std::size_t const count = static_cast<std::size_t>(std::exp(exponent_(random_))) / 16 * 4;
    std::size_t const bytes = count * sizeof(int);
    int const* request = source_.data() + random_() % 1024;
    scoped_block const in{*pinned, bytes, on_}, out{*pinned, bytes / 4, on_};
    std::memcpy(in.data(), request, bytes);
    scoped_block const a{*device, bytes, on_}, b{*device, bytes, on_}, c{*device, bytes, on_};
    check(cudaMemcpyAsync(a.data(), in.data(), bytes, cudaMemcpyHostToDevice, on_));
    run_layer(a, b, count, on_), run_layer(b, c, count, on_), run_layer(c, a, count, on_);
    check(cudaMemcpyAsync(out.data(), a.data(), bytes / 4, cudaMemcpyDeviceToHost, on_));
    on_.wait();
    if (out.data()[count / 4 - 1] != request[count / 4 - 1] + 3) throw std::runtime_error{"a wrong answer"};
  }

  std::shared_ptr<peer> const device, pinned;

 private:
  stream const& on_;
  std::vector<int> const& source_;
  std::mt19937 random_;
  std::uniform_real_distribution<> exponent_;
};

constexpr std::size_t graph_scratch = 8 * MiB;

/// Captures a graph with scratch memory, replays it for 10 ms, and destroys it.
void recapture(peer& memory, stream const& on) {
  check(cudaStreamBeginCapture(on, cudaStreamCaptureModeThreadLocal));
  {
    scoped_block const a{memory, graph_scratch, on}, b{memory, graph_scratch, on};
    run_layer(a, b, graph_scratch / sizeof(int), on), run_layer(b, a, graph_scratch / sizeof(int), on);
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  check(cudaStreamEndCapture(on, &graph));
  check(cudaGraphInstantiate(&instance, graph));
  for (int replay = 0; replay < 10; ++replay) {
    check(cudaGraphLaunch(instance, on));
    on.wait();
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  check(cudaGraphExecDestroy(instance));
  check(cudaGraphDestroy(graph));
}

void serve(benchmark::State& state, server_memory const& memory, server_load const& asked) {
  std::vector<int> source(asked.largest / sizeof(int) + 1024);
  std::iota(source.begin(), source.end(), 0);
  timed_threads threads;
  std::set<peer const*> on_device, pinned;
  for (unsigned seed = 0; seed < asked.workers; ++seed) {
    auto const each = std::make_shared<worker>(memory, asked, source, seed);
    on_device.insert(each->device.get());
    pinned.insert(each->pinned.get());
    threads.add_worker([each] { each->serve_one(); });
  }
  if (asked.long_kernels) threads.add_long_kernels();
  if (asked.graphs) {
    auto const scratch = memory.in_graphs(2 * graph_scratch);
    on_device.insert(scratch.get());
    threads.add_background([scratch, on = &program_streams()[graph_stream]] { recapture(*scratch, *on); });
  }
  threads.run(state);
  state.counters["device MiB"] = peak_mebibytes(on_device);
  state.counters["pinned MiB"] = peak_mebibytes(pinned);
}

}  // namespace

void add_server_benchmarks() {
  std::vector<std::pair<std::string, std::function<server_memory()>>> subjects{
      {"preallocated", [] { return server_memory{preallocating(false), preallocating(true)}; }},
      {"berth", [] { return berth_memory(true); }},
      {"berth, pooled staging", [] { return berth_memory(false); }},
      {"berth, 256 MiB limit", [] { return berth_memory(true, 256 * MiB); }},
      {"cudaMallocAsync",
       [] { return server_memory{sharing(std::make_shared<as_peer<driver_pool>>()), preallocating(true)}; }},
      {"cudaMallocAsync, a pool a stream", [] {
         return server_memory{[](std::size_t /*most_bytes*/) { return std::make_shared<as_peer<driver_pool>>(); },
                              preallocating(true)};
       }}};
  if (auto* const make = plug_in("rmm")) {
    subjects.emplace_back("RMM", [make] {
      return server_memory{sharing(std::shared_ptr<peer>{make("RMM pool, grown")}),
                           sharing(std::shared_ptr<peer>{make("RMM pinned pool, grown")})};
    });
  }
  if (auto* const make = plug_in("torch")) {
    subjects.emplace_back("PyTorch", [make] {
      return server_memory{sharing(std::shared_ptr<peer>{make("PyTorch")}),
                           sharing(std::shared_ptr<peer>{make("PyTorch pinned, stream recorded")})};
    });
  }
  for (server_load const asked :
       {server_load{"6 workers, 4 KiB to 4 MiB, quiet", 6, 4 * KiB, 4 * MiB, false, false},
        server_load{"6 workers, 4 KiB to 4 MiB, long kernels", 6, 4 * KiB, 4 * MiB, true, false},
        server_load{"6 workers, 4 KiB to 4 MiB, long kernels and graphs", 6, 4 * KiB, 4 * MiB, true, true},
        server_load{"8 workers, 1 to 64 KiB, long kernels", 8, KiB, 64 * KiB, true, false},
        server_load{"8 workers, 1 KiB to 32 MiB, long kernels", 8, KiB, 32 * MiB, true, false},
        server_load{"1 worker, 1 KiB to 32 MiB, graphs", 1, KiB, 32 * MiB, false, true}}) {
    for (auto const& [name, make] : subjects) {
      if (name == "berth, 256 MiB limit" && asked.workers * asked.largest > 24 * MiB) continue;
      add_program("server/" + std::string{asked.name} + "/" + name,
                  [asked, make = make](benchmark::State& state) { serve(state, make(), asked); });
    }
  }
}

}  // namespace bench

// Streams a file through pinned buffers, counts the distinct 32-bit words in each chunk with Thrust, and checks the
// total. Two streams take turns, so that one chunk is read and copied while the last one is sorted.
//
// nvcc builds this for the GPU. The host compiler builds it for Thrust's host system, where there is none.

#include <berth/berth.hpp>

#include <thrust/device_vector.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform_scan.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numeric>
#include <random>

namespace {

using word = std::uint32_t;
constexpr bool on_gpu = THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA;
constexpr std::size_t chunk_words = std::size_t{1} << 18;

/// Makes both vectors anew for each chunk, as ordinary code does. With berth that is cheap, and safe: a buffer that
/// is dropped under a running copy is not reused until the copy has finished.
struct with_berth {
  using host_allocator = berth::uninitialized<berth::stream_ordered<berth::pinned_allocator<word>>>;
  using device_allocator = berth::uninitialized<berth::stream_ordered<berth::device_allocator<word>>>;

  static auto host(std::size_t count, cudaStream_t on) {
    return std::vector<word, host_allocator>(count, host_allocator{on});
  }
  static auto device(std::size_t count, cudaStream_t on) {
    return thrust::device_vector<word, device_allocator>(count, device_allocator{on});
  }
  static auto policy(cudaStream_t on) { return berth::par_nosync(on); }
};

struct with_defaults {
  static auto host(std::size_t count, cudaStream_t /*on*/) { return std::vector<word>(count); }
  static auto device(std::size_t count, cudaStream_t /*on*/) { return thrust::device_vector<word>(count); }
#ifdef __CUDACC__
  static auto policy(cudaStream_t on) { return thrust::cuda::par_nosync.on(on); }
#else
  static auto policy(cudaStream_t /*on*/) { return thrust::device; }
#endif
};

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error{cudaGetErrorString(result)};
}

void copy_async(word* to, word const* from, std::size_t count, cudaStream_t on) {
  on_gpu ? check(cudaMemcpyAsync(to, from, count * sizeof(word), cudaMemcpyDefault, on))
         : void(std::copy_n(from, count, to));
}

struct input {
  std::size_t words = 0;
  std::function<void(std::size_t first, std::size_t count, word* to)> read;

  std::size_t chunks() const { return (words + chunk_words - 1) / chunk_words; }
  std::size_t words_in(std::size_t chunk) const { return std::min(chunk_words, words - chunk * chunk_words); }
};

/// The last word is padded with zeros.
input from_file(std::string const& path) {
  std::size_t const bytes = std::filesystem::file_size(path);
  auto const file = std::make_shared<std::ifstream>(path, std::ios::binary);
  return {(bytes + sizeof(word) - 1) / sizeof(word), [=](std::size_t first, std::size_t count, word* to) {
            to[count - 1] = 0;
            file->seekg(static_cast<std::streamoff>(first * sizeof(word)));
            file->read(reinterpret_cast<char*>(to),
                       static_cast<std::streamsize>(std::min(count * sizeof(word), bytes - first * sizeof(word))));
            if (!*file) throw std::runtime_error{"cannot read " + path};
          }};
}

input generated() {
  auto const data = std::make_shared<std::vector<word>>(64 * chunk_words);
  std::generate(data->begin(), data->end(), [random = std::mt19937{}]() mutable { return random() % chunk_words; });
  return {data->size(),
          [data](std::size_t first, std::size_t count, word* to) { std::copy_n(data->data() + first, count, to); }};
}

struct starts_a_run {
  word const* sorted;
  BERTH_HOST_DEVICE word operator()(std::size_t i) const { return i == 0 || sorted[i] != sorted[i - 1] ? 1 : 0; }
};

template <class Memory>
std::size_t run_pipeline(input const& source, cudaStream_t const (&streams)[2]) {
  auto distinct = Memory::host(source.chunks(), streams[0]);
  for (std::size_t chunk = 0; chunk < source.chunks(); ++chunk) {
    cudaStream_t on = streams[chunk % 2];
    std::size_t const count = source.words_in(chunk);
    auto staging = Memory::host(count, on);
    source.read(chunk * chunk_words, count, staging.data());

    auto words = Memory::device(count, on);
    auto runs = Memory::device(count, on);
    copy_async(words.data().get(), staging.data(), count, on);
    thrust::sort(Memory::policy(on), words.begin(), words.end());
    thrust::transform_inclusive_scan(Memory::policy(on), thrust::counting_iterator<std::size_t>{0},
                                     thrust::counting_iterator<std::size_t>{count}, runs.begin(),
                                     starts_a_run{words.data().get()}, thrust::plus<word>{});
    copy_async(&distinct[chunk], runs.data().get() + count - 1, 1, on);
  }
  if (on_gpu) check(cudaDeviceSynchronize());
  return std::accumulate(distinct.begin(), distinct.end(), std::size_t{0});
}

std::size_t count_on_cpu(input const& source) {
  std::size_t total = 0;
  for (std::size_t chunk = 0; chunk < source.chunks(); ++chunk) {
    std::vector<word> words(source.words_in(chunk));
    source.read(chunk * chunk_words, words.size(), words.data());
    std::sort(words.begin(), words.end());
    total += static_cast<std::size_t>(std::unique(words.begin(), words.end()) - words.begin());
  }
  return total;
}

/// Runs the pipeline twice, and times the second run.
template <class Memory>
void report(char const* name, input const& source, cudaStream_t const (&streams)[2], std::size_t expected) {
  std::chrono::duration<double, std::milli> time{};
  for (int run = 0; run < 2; ++run) {
    auto const start = std::chrono::steady_clock::now();
    if (run_pipeline<Memory>(source, streams) != expected)
      throw std::runtime_error{std::string{name} + " gave a wrong result"};
    time = std::chrono::steady_clock::now() - start;
  }
  std::printf("%-20s %9.1f ms, result correct\n", name, time.count());
}

}  // namespace

int main(int count, char** arguments) try {
  if (count > 2) throw std::runtime_error{"give one file, or none for generated data"};
  if (on_gpu && !berth::has_device()) return 77;  // Tells the caller to run the other build.
  std::puts(on_gpu ? "Running on the GPU."
                   : "No GPU: running on Thrust's host system, so these times say nothing about a GPU.");
  input const source = count == 2 ? from_file(arguments[1]) : generated();
  std::size_t const expected = count_on_cpu(source);
  std::printf("%zu words in %zu chunks; the counts of distinct words in each add up to %zu.\n", source.words,
              source.chunks(), expected);

  cudaStream_t streams[2] = {};
  for (cudaStream_t& each : streams) {
    if (on_gpu) check(cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking));
  }
  report<with_berth>("berth", source, streams, expected);
  report<with_defaults>("default allocators", source, streams, expected);
  return 0;
} catch (std::exception const& error) {
  std::fprintf(stderr, "pipeline: %s\n", error.what());
  return 1;
}

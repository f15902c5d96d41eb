// A loader process uploads batches and hands them to a worker process, with no copy between the two.

#include <berth/device_buffer.hpp>
#include <berth/has_device.hpp>
#include <berth/par.hpp>
#include <berth/shared_block.hpp>
#include <berth/staging_vector.hpp>

#include <sys/socket.h>
#include <sys/wait.h>
#include <thrust/reduce.h>
#include <unistd.h>

#include <cstdio>
#include <numeric>

namespace {

constexpr int batches = 200;
constexpr int no_gpu = 77;

long long length_of(int batch) { return 100'000 + 7'919 * (batch % 97); }

void load(int socket, cudaStream_t stream) {
  berth::pool_options options;
  options.shareable = true;
  options.limit = 64 << 20;  // Once this much is under way, the loader waits for the worker.
  berth::device_pool const pool{options};

  for (int batch = 0; batch < batches; ++batch) {
    berth::staging_vector<long long> samples(length_of(batch), stream);
    std::iota(samples.begin(), samples.end(), 1);
    berth::device_buffer<long long> const uploaded(samples, {stream, pool});
    berth::send_block(socket, pool, uploaded.data(), uploaded.size() * sizeof(long long), stream);
  }  // Both are freed with the upload still queued. The pool keeps the batch until the worker is done with it.
  berth::send_block(socket, pool, nullptr, 0, stream);
}

bool work(int socket, cudaStream_t stream) {
  int right = 0;
  for (int batch = 0;; ++batch) {
    // This throws if the loader died in the middle of the batch.
    berth::shared_block const block = berth::receive_block(socket, stream);
    if (block.empty()) break;
    auto const* samples = static_cast<long long const*>(block.data());
    std::size_t const count = block.size() / sizeof *samples;
    long long const sum = thrust::reduce(berth::par.on(stream), samples, samples + count);
    right += sum == length_of(batch) * (length_of(batch) + 1) / 2 ? 1 : 0;
  }
  std::printf("The worker summed %d of %d batches rightly.\n", right, batches);
  return right == batches;
}

}  // namespace

int main() try {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return 1;
  pid_t const worker = fork();  // Before either process has used CUDA.
  close(ends[worker == 0 ? 0 : 1]);
  if (!berth::has_device()) return no_gpu;

  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (worker == 0) return work(ends[1], stream) ? 0 : 1;
  load(ends[0], stream);
  int status = 1;
  waitpid(worker, &status, 0);
  return status == 0 ? 0 : 1;
} catch (std::exception const& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

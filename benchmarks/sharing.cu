// Blocks between processes. Usage: sharing handover | soak [BLOCKS] | kills [ROUNDS]

#include <berth/device_pool.hpp>
#include <berth/pinned_pool.hpp>
#include <berth/shared_block.hpp>

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <vector>

namespace {

using clock_type = std::chrono::steady_clock;
constexpr std::size_t KiB = 1024, MiB = 1024 * KiB;
constexpr int partners_socket = 200;

__device__ unsigned char byte_at(std::size_t place, std::size_t number) { return (place * 7 + number) % 251; }

__global__ void fill(void* block, std::size_t bytes, std::size_t number) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes; i += gridDim.x * blockDim.x)
    static_cast<unsigned char*>(block)[i] = byte_at(i, number);
}

__global__ void compare(void const* block, std::size_t bytes, std::size_t number, int* is_wrong) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes; i += gridDim.x * blockDim.x) {
    if (static_cast<unsigned char const*>(block)[i] != byte_at(i, number)) *is_wrong = 1;
  }
}

void require(bool holds, char const* what) {
  if (!holds) throw std::runtime_error{what};
}

cudaStream_t new_stream() {
  cudaStream_t made = nullptr;
  require(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking) == cudaSuccess, "no stream");
  return made;
}

int* new_flag() {
  int* made = nullptr;
  require(cudaMallocHost(&made, sizeof *made) == cudaSuccess, "no flag");
  return *made = 0, made;
}

template <class Pool = berth::device_pool>
Pool shareable_pool() {
  berth::pool_options options;
  options.shareable = true;
  return Pool{options};
}

/// This program again, in another role.
struct partner {
  explicit partner(char const* role) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "no socket");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], partners_socket);
    char const* const arguments[] = {"sharing", role, nullptr};
    posix_spawn(&process, "/proc/self/exe", &actions, nullptr, const_cast<char**>(arguments), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket = ends[0];
  }

  int finish() const {
    close(socket);
    int status = 1;
    waitpid(process, &status, 0);
    return status;
  }

  int socket;
  pid_t process = 0;
};

template <class T>
bool pass(int socket, T const& message) {
  return send(socket, &message, sizeof message, MSG_NOSIGNAL) == sizeof message;
}

template <class T>
bool take(int socket, T& message) {
  return recv(socket, &message, sizeof message, MSG_WAITALL) == sizeof message;
}

struct footprint {
  long gpu_mib, resident_mib, descriptors;

  static footprint now() {
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    long pages = 0;
    std::ifstream{"/proc/self/statm"} >> pages >> pages;
    std::filesystem::directory_iterator const open{"/proc/self/fd"};
    return {static_cast<long>((total - free) / MiB), pages / 256, std::distance(begin(open), end(open))};
  }

  void print(char const* when) const {
    std::printf("%s: %ld MiB used on the GPU, %ld MiB resident, %ld descriptors\n", when, gpu_mib, resident_mib,
                descriptors);
  }
};

/// Sends up to `count` blocks of 1 byte to 8 MiB, each freed with its work still queued.
template <class Pool>
void send_many(int socket, Pool pool, cudaStream_t stream, std::size_t count, bool reports) {
  std::mt19937 random{std::random_device{}()};
  for (std::size_t number = 1; number <= count; ++number) {
    std::size_t const bytes = 1 + random() % (std::size_t{2} << random() % 23);
    auto const free = [&](void* block) { pool.deallocate(stream, block, bytes); };
    std::unique_ptr<void, decltype(free)> const block{pool.allocate(stream, bytes), free};
    fill<<<132, 256, 0, stream>>>(block.get(), bytes, number);
    berth::send_block(socket, pool, block.get(), bytes, stream);
    if (!reports || number % (count / 5) != 0) continue;
    std::printf("sender, block %zu, %zu MiB reserved", number, pool.statistics().reserved_bytes / MiB);
    footprint::now().print("");
  }
  berth::send_block(socket, pool, nullptr, 0, stream);
}

int receive_all() {
  cudaStream_t const stream = new_stream();
  int* const is_wrong = new_flag();
  pass(partners_socket, true);
  std::size_t number = 0;
  for (berth::shared_block block; !(block = berth::receive_block_async(partners_socket, stream)).empty();) {
    compare<<<132, 256, 0, stream>>>(block.data(), block.size(), ++number, is_wrong);
    if (number % 20'000 == 0) footprint::now().print("receiver");
  }
  require(cudaStreamSynchronize(stream) == cudaSuccess && *is_wrong == 0, "a block had a wrong byte");
  std::printf("%zu blocks had no wrong byte\n", number);
  return 0;
}

template <class Pool>
int soak(std::size_t count) {
  partner const receiver{"receiver"};
  bool is_up = false;
  take(receiver.socket, is_up);
  auto const start = clock_type::now();
  send_many(receiver.socket, shareable_pool<Pool>(), new_stream(), count, true);
  int const status = receiver.finish();
  std::printf("%.1f s\n", std::chrono::duration<double>{clock_type::now() - start}.count());
  return status;
}

/// Exchanges blocks with a process that is killed meanwhile. Gives the finished blocks that had a wrong byte.
int outlive(bool sends, berth::device_pool const& pool, cudaStream_t stream, int* is_wrong, unsigned microseconds) {
  partner const victim{sends ? "receiver" : "sender"};
  bool is_up = false;
  take(victim.socket, is_up);
  std::thread killer{[&] { usleep(microseconds), kill(victim.process, SIGKILL); }};
  int wrong = 0;
  try {
    if (sends) send_many(victim.socket, pool, stream, SIZE_MAX, false);
    for (std::size_t number = 1;; ++number) {
      berth::shared_block const block = berth::receive_block_async(victim.socket, stream);
      *is_wrong = 0;
      compare<<<132, 256, 0, stream>>>(block.data(), block.size(), number, is_wrong);
      require(cudaStreamSynchronize(stream) == cudaSuccess, "a kernel has failed");
      block.wait();
      wrong += *is_wrong;
    }
  } catch (std::system_error const& error) {
    int const code = error.code().value();
    if (code != EPIPE && code != ECONNRESET && code != EOWNERDEAD) std::printf("%s\n", error.what()), ++wrong;
  }
  killer.join();
  victim.finish();
  return wrong;
}

int kills(int rounds) {
  constexpr int at_once = 8;
  berth::device_pool const pool = shareable_pool();
  std::vector<std::pair<cudaStream_t, int*>> lanes(at_once);
  for (auto& each : lanes) each = {new_stream(), new_flag()};
  std::atomic<int> wrong{0};
  for (int const count : {at_once, rounds}) {
    std::atomic<int> next{0};
    std::vector<std::thread> threads;
    threads.reserve(at_once);
    for (auto const& lane : lanes) {
      threads.emplace_back([&] {
        for (int round = 0; (round = next++) < count;)
          wrong += outlive(round % 2 == 0, pool, lane.first, lane.second, std::random_device{}() % 300'000);
      });
    }
    for (std::thread& each : threads) each.join();
    pool.trim();
    sleep(1);
    std::printf("%d kills, %d wrong, %zu bytes reserved", count, wrong.load(), pool.statistics().reserved_bytes);
    footprint::now().print("");
  }
  return wrong != 0 || pool.statistics().reserved_bytes != 0 ? 1 : 0;
}

enum class way { berth, ipc, socket_alone };
struct series {
  way how;
  bool has_kernels;
  int count;
};

template <class Work>
double microseconds_for(Work work) {
  auto const start = clock_type::now();
  work();
  return std::chrono::duration<double, std::micro>{clock_type::now() - start}.count();
}

/// After each hand-over, tells the sender how long its own calls took.
int answer_handovers() {
  cudaStream_t const stream = new_stream();
  int* const is_wrong = new_flag();
  for (series next{}; take(partners_socket, next);) {
    auto const use = [&](void const* block) {
      if (!next.has_kernels) return;
      compare<<<1, 256, 0, stream>>>(block, KiB, 0, is_wrong);
      cudaStreamSynchronize(stream);
    };
    auto const receive = [&] {
      if (next.how == way::berth) return use(berth::receive_block_async(partners_socket, stream).data());
      cudaIpcMemHandle_t handle{};
      take(partners_socket, handle);
      if (next.how == way::socket_alone) return;
      void* block = nullptr;
      require(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess) == cudaSuccess, "no IPC");
      use(block);
      cudaIpcCloseMemHandle(block);
    };
    for (int i = 0; i < next.count; ++i) {
      for (pollfd waiting{partners_socket, POLLIN, 0}; poll(&waiting, 1, 0) == 0;) {
      }
      pass(partners_socket, microseconds_for(receive));
    }
  }
  return *is_wrong;
}

/// The median time in both processes' calls, the socket's included. Each spins, so that none goes on waking up.
double time_handovers(int socket, series const& plan, void* block, std::size_t bytes,
                      berth::device_pool const& pool, cudaStream_t stream) {
  auto const send = [&] {
    if (plan.has_kernels) fill<<<1, 256, 0, stream>>>(block, KiB, 0);
    if (plan.how == way::berth) return berth::send_block(socket, pool, block, bytes, stream);
    cudaIpcMemHandle_t handle{};
    if (plan.how == way::ipc) cudaIpcGetMemHandle(&handle, block);
    if (plan.has_kernels) cudaStreamSynchronize(stream);
    pass(socket, handle);
  };
  std::vector<double> times;
  pass(socket, plan);
  for (int i = 0; i < plan.count; ++i) {
    double const sending = microseconds_for(send);
    double receiving = 0;
    for (pollfd waiting{socket, POLLIN, 0}; poll(&waiting, 1, 0) == 0;) {
    }
    require(take(socket, receiving), "the receiver has failed");
    times.push_back(sending + receiving);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

int handover() {
  partner const receiver{"answerer"};
  cudaStream_t const stream = new_stream();
  berth::device_pool pool = shareable_pool();
  std::printf("| Block | Kernels | berth, us | cudaIpc, us | The socket alone, us |\n");
  for (std::size_t const bytes : {4 * KiB, 3 * MiB, 1024 * MiB}) {
    void* const pooled = pool.allocate_sync(bytes);
    void* plain = nullptr;
    cudaMalloc(&plain, bytes);
    for (bool const has_kernels : {false, true}) {
      auto const time = [&](way how, void* block) {
        return time_handovers(receiver.socket, {how, has_kernels && block != nullptr, 500}, block, bytes, pool,
                              stream);
      };
      std::printf("| %zu KiB | %s | %.1f | %.1f | %.1f |\n", bytes / KiB, has_kernels ? "yes" : "no",
                  time(way::berth, pooled), time(way::ipc, plain), time(way::socket_alone, nullptr));
    }
    cudaFree(plain);
    pool.deallocate_sync(pooled, bytes);
  }
  return receiver.finish();
}

}  // namespace

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::string const role = count > 1 ? arguments[1] : "";
  auto const amount = [&](int usual) { return count > 2 ? std::max(5, std::stoi(arguments[2])) : usual; };
  if (role == "handover") return handover() != 0 ? 1 : 0;
  if (role == "soak") {
    return soak<berth::device_pool>(amount(100'000)) != 0 || soak<berth::pinned_pool>(amount(100'000)) != 0 ? 1 : 0;
  }
  if (role == "kills") return kills(amount(200));
  if (role == "answerer") return answer_handovers();
  if (role == "receiver") return receive_all();
  require(role == "sender", "usage: sharing handover | soak [BLOCKS] | kills [ROUNDS]");
  cudaStream_t const stream = new_stream();
  pass(partners_socket, true);
  send_many(partners_socket, shareable_pool(), stream, SIZE_MAX, false);
} catch (std::exception const& error) {
  std::fprintf(stderr, "sharing: %s\n", error.what());
  return 1;
}

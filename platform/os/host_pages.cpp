#include "platform/os/host_pages.hpp"

#include "platform/errors.hpp"
#include "platform/os/numa.hpp"
#include "platform/os/threads.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

namespace berth::core {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

/// Page faults are most of the cost of pinning.
void fault_in(extent run, bool huge) noexcept {
  // MADV_POPULATE_WRITE is quicker for a long run, but holds a lock that keeps the other threads from starting.
  constexpr int populate_write = 23;
  if (!huge && run.bytes >= 16 * MiB && madvise(to_pointer(run.start), run.bytes, populate_write) == 0) return;
  for (address at = run.start; at < run.end(); at += host_page) *static_cast<char volatile*>(to_pointer(at)) = 0;
}

}  // namespace

address map_pages(std::size_t bytes) noexcept {
  void* start = mmap(nullptr, bytes, read_write, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED ? to_address(start) : 0;
}

void unmap_pages(extent pages) noexcept { munmap(to_pointer(pages.start), pages.bytes); }

// With no waiter to wake or requeue, this call only reads the word at `page`. Unlike process_vm_readv, it pins
// nothing.
bool is_readable(address page) noexcept {
  return syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0UL, page, 0) >= 0 || errno != EFAULT;
}

// process_vm_readv pins its source as direct I/O does. Any other error says only that the call is forbidden.
bool allows_direct_io(address page) noexcept {
  char byte = 0;
  iovec const target{&byte, 1};
  iovec const source{to_pointer(page), 1};
  return syscall(SYS_process_vm_readv, getpid(), &target, 1UL, &source, 1UL, 0UL) == 1 || errno != EFAULT;
}

std::size_t bytes_per_mapping(std::size_t bytes, unsigned threads, std::size_t mappings_so_far) noexcept {
  std::size_t const least = 512 * KiB << std::min<std::size_t>(mappings_so_far / 1024, 9);
  return round_up((bytes - 1) / threads + 1, least);
}

address map_pages_to_pin(std::size_t bytes, bool huge, int node) {
  static std::atomic<std::size_t> mappings{0};
  unsigned const threads = bytes <= 2 * MiB ? 1 : std::min(usable_cores(), 16U);
  std::size_t const share = round_up(bytes_per_mapping(bytes, threads, mappings), huge ? 2 * MiB : 1);
  std::vector<extent> runs;
  std::vector<std::thread> helpers;
  runs.reserve(threads);
  helpers.reserve(threads);

  extent const all{map_pages(bytes), bytes};
  if (all.start == 0) return 0;
  if (huge) {
    madvise(to_pointer(all.start), bytes, MADV_HUGEPAGE);
    madvise(to_pointer(all.start), bytes, MADV_DONTFORK);
  }
  for (address at = all.start; at < all.end(); at += share) {
    runs.push_back({at, std::min(share, all.end() - at)});
    int const shared = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    if (!huge && mmap(to_pointer(at), runs.back().bytes, read_write, shared, -1, 0) == MAP_FAILED) {
      unmap_pages(all);
      return 0;
    }
  }
  mappings += runs.size();
  if (node >= 0) prefer_node(all, node);

  // Faulting here, and not within the driver's call, also keeps that from holding up other threads' launches.
  for (std::size_t i = 1; i < runs.size(); ++i) {
    auto const work = [run = runs[i], huge] { fault_in(run, huge); };
    if (!succeeds([&] { helpers.push_back(start_thread(work)); })) work();
  }
  fault_in(runs.front(), huge);
  for (std::thread& each : helpers) each.join();
  return all.start;
}

}  // namespace berth::core

// Blocks that pass between two processes.

#include "../rig/host_failure.hpp"
#include "pools.hpp"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <random>

using namespace rig;

namespace {

/// Runs work(pool) on a shareable pool of each kind.
template <class Work>
void for_each_kind(Work work, std::size_t limit = berth::unlimited) {
  work(shareable<berth::device_pool>(limit));
  work(shareable<berth::pinned_pool>(limit));
}

template <class Pool>
std::size_t reserved_after_trim(Pool const& pool) {
  pool.trim();
  pool.validate();
  return pool.statistics().reserved_bytes;
}

/// Makes the driver open all that it keeps open.
void warm_up_sharing() {
  int ends[2] = {};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  stream const on;
  auto pool = shareable();
  void* const block = pool.allocate(cudaStream_t{on}, KiB);
  berth::send_block(ends[0], pool, block, KiB, on);
  static_cast<void>(berth::receive_block_async(ends[1], on));
  pool.deallocate(cudaStream_t{on}, block, KiB);
  pool.trim();
  close(ends[0]), close(ends[1]);
  usleep(600'000);
}

}  // namespace

TEST_CASE("a receiver's stream follows the sender's, and neither host waits" * needs_gpu()) {
  partner const other;
  stream const on;
  for_each_kind([&](auto pool) {
    for (bool const is_warm : {false, true}) {
      std::uint32_t const value = is_warm ? 7 : 8;
      if (partner::is_second()) {
        berth::shared_block const block = berth::receive_block_async(other.socket(), on);
        CHECK(block.size() == 5 * MiB);
        CHECK(block.is_pinned() == std::is_same_v<decltype(pool), berth::pinned_pool>);
        verify(on, block, value);
        other.signal();
        on.wait();
      } else {
        send_stamped(other.socket(), pool, on, 5 * MiB, value, 400'000);
        other.await();
        if (is_warm) CHECK(is_busy(on));
        usleep(50'000);  // A receiver that was not held back would have run by now.
        on.wait();
      }
    }
  });
  finish_cleanly();
}

TEST_CASE("a block that was sent is not reused until the receiver's work on it is done" * needs_gpu()) {
  partner const other;
  stream const on;
  for_each_kind([&](auto pool) {
    for (std::size_t const bytes : {4 * KiB, 3 * MiB}) {
      if (partner::is_second()) {
        berth::shared_block block = berth::receive_block_async(other.socket(), on);
        other.signal(), other.await();
        delay(on, 300'000);
        verify(on, block, 1);
        block = {};
        other.signal(), other.await();
        on.wait();
        continue;
      }
      auto const overwrite_all_it_can = [&] {
        std::vector<void*> blocks(2 * MiB / bytes + 2);
        for (void*& each : blocks) stamp(on, each = pool.allocate(cudaStream_t{on}, bytes), bytes, 2);
        for (void* each : blocks) pool.deallocate(cudaStream_t{on}, each, bytes);
        on.wait();
      };
      send_stamped(other.socket(), pool, on, bytes, 1);
      on.wait();
      other.await();
      overwrite_all_it_can();
      CHECK(reserved_after_trim(pool) >= bytes);
      CHECK(pool.statistics().pending_bytes >= bytes);
      other.signal(), other.await();
      overwrite_all_it_can();
      other.signal();
      CHECK(reserved_after_trim(pool) == 0);
    }
  });
  finish_cleanly();
}

TEST_CASE("part of a block can be sent, many times over, and both sides see the same bytes" * needs_gpu()) {
  partner const other{SOCK_SEQPACKET};
  stream const on;
  constexpr std::uint32_t count = 100;
  if (partner::is_second()) {
    std::vector<berth::shared_block> parts(count);
    for (berth::shared_block& each : parts) each = berth::receive_block_async(other.socket(), on);
    for (std::uint32_t i = 0; i < count; ++i) stamp(on, parts[i].data(), parts[i].size(), i);
    on.wait();
    other.signal(), other.await();
    parts.resize(1);
    return other.signal(), other.await();
  }
  auto pool = shareable();
  auto* const block = static_cast<char*>(pool.allocate_sync(count * MiB));
  for (std::uint32_t i = 0; i < count; ++i) berth::send_block(other.socket(), pool, block + i * MiB + KiB, KiB, on);
  other.await();
  for (std::uint32_t i = 0; i < count; ++i) verify(on, block + i * MiB + KiB, KiB, i);
  finish_cleanly();
  other.signal(), other.await();
  pool.deallocate_sync(block, count * MiB);
  CHECK(reserved_after_trim(pool) >= count * MiB);
  other.signal();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
}

TEST_CASE("blocks of random sizes pass through a pool that is full, and keep their bytes" * needs_gpu()) {
  constexpr std::size_t limit = 48 * MiB;
  partner const other;
  stream const on;
  for_each_kind(
      [&](auto pool) {
        std::mt19937 random{15};
        std::deque<std::pair<berth::shared_block, std::uint32_t>> held;
        for (std::uint32_t number = 1; number <= 1500; ++number) {
          std::size_t const bytes = 4 + random() % (std::size_t{16} << random() % 19);
          if (partner::is_second()) {
            held.emplace_back(berth::receive_block_async(other.socket(), on), number);
            CHECK(held.back().first.size() == bytes);
            verify(on, held.front().first, held.front().second);
            if (held.size() > 3) held.pop_front();
          } else {
            send_stamped(other.socket(), pool, on, bytes, number);
          }
          if (is_simulated()) on.wait();  // Nothing else would run the work that the other process waits for.
          if (number % 400 == 0) pool.trim();
        }
        held.clear();
        on.wait();
        partner::is_second() ? other.signal() : other.await();
        CHECK(pool.statistics().peak_reserved_bytes <= limit);
        CHECK(reserved_after_trim(pool) == 0);
      },
      limit);
  finish_cleanly();
}

TEST_CASE("an allocation fails in the end if the receiver keeps the memory, and suspend refuses" * needs_gpu()) {
  partner const other;
  stream const on;
  if (partner::is_second()) {
    berth::shared_block const block = berth::receive_block_async(other.socket(), on);
    other.await();
    verify(on, block, 1);
    return on.wait();
  }
  auto pool = shareable(8 * MiB);
  void* const sent = pool.allocate(cudaStream_t{on}, 6 * MiB);
  stamp(on, sent, 6 * MiB, 1);
  berth::send_block(other.socket(), pool, sent, 6 * MiB, on);
  on.wait();
  {
    host_failure const failure{0, true};  // The free is postponed until the next allocation.
    pool.deallocate(cudaStream_t{on}, sent, 6 * MiB);
  }
  CHECK_THROWS_WITH(pool.suspend(berth::contents::keep), doctest::Contains("another process holds"));
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(cudaStream_t{on}, 6 * MiB)), berth::out_of_memory);
  CHECK_THROWS_WITH(pool.suspend(berth::contents::keep), doctest::Contains("another process holds"));
  other.signal();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
  CHECK_NOTHROW(pool.suspend(berth::contents::keep));
}

TEST_CASE("a receiver that is killed gives back what it held and what it had not read" * needs_gpu()) {
  if (!partner::is_second()) warm_up_sharing();
  std::size_t const descriptors = open_descriptors();
  {
    partner other;
    stream const on;
    if (partner::is_second()) {
      berth::shared_block const block = berth::receive_block_async(other.socket(), on);
      other.signal();
      pause();
    }
    auto pool = shareable();
    for (std::uint32_t number = 0; number < 3; ++number) send_stamped(other.socket(), pool, on, 3 * MiB, number);
    on.wait();
    other.await();
    CHECK(reserved_after_trim(pool) >= 9 * MiB);
    other.kill();
    CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
    void* const block = pool.allocate(cudaStream_t{on}, KiB);
    CHECK(error_saying("send", [&] { berth::send_block(other.socket(), pool, block, KiB, on); }) == EPIPE);
    pool.deallocate(cudaStream_t{on}, block, KiB);
    CHECK(reserved_after_trim(pool) == 0);
  }
  CHECK(eventually([&] { return open_descriptors() <= descriptors; }));
}

TEST_CASE("a killed receiver's blocks stay out while a child of its own keeps its GPU context" * needs_gpu()) {
  partner other;
  stream const on;
  if (partner::is_second()) {
    berth::shared_block const block = berth::receive_block_async(other.socket(), on);
    if (fork() == 0) other.await(), _exit(0);
    other.signal();
    pause();
  }
  auto pool = shareable();
  send_stamped(other.socket(), pool, on, 2 * MiB, 1);
  on.wait();
  other.await();
  other.kill();
  usleep(300'000);
  CHECK(reserved_after_trim(pool) == 2 * MiB);
  other.signal();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
}

TEST_CASE("a receiver outlives a sender that is killed, and learns which blocks were unfinished" * needs_gpu()) {
  if (!partner::is_second()) warm_up_sharing();
  std::size_t const descriptors = open_descriptors();
  {
    partner other;
    stream const on;
    if (partner::is_second()) {
      stream const stuck;
      auto pool = shareable();
      for (std::uint32_t number = 1; number <= 4; ++number) {
        send_stamped(other.socket(), pool, number % 2 == 1 ? on : stuck, 3 * MiB, number,
                     number == 2 ? 50'000'000 : 0);
        on.wait();
      }
      if (is_simulated() && fork() == 0) {  // A child that outlives it must not hide its death.
        close(STDOUT_FILENO), close(STDERR_FILENO), other.close_socket();
        other.await();
        _exit(0);
      }
      other.signal();
      pause();
    }
    auto const receive = [&] { return berth::receive_block_async(other.socket(), on); };
    other.await();
    berth::shared_block const finished = receive();
    berth::shared_block const unfinished = receive();
    other.kill();
    on.wait();
    CHECK_NOTHROW(finished.wait());
    CHECK(error_saying("sender ended", [&] { unfinished.wait(); }) == EOWNERDEAD);
    usleep(300'000);  // The pages of a block that is still unread must stay.
    verify(on, receive(), 3);
    CHECK(error_saying("sender ended", receive) == EOWNERDEAD);
    CHECK(error_saying("closed the socket", receive) == ECONNRESET);
    usleep(300'000);
    verify(on, finished, 1);
    on.wait();
    if (is_simulated()) other.signal();
  }
  finish_cleanly();
  CHECK(eventually([&] { return open_descriptors() <= descriptors; }));
}

TEST_CASE("a receiver is not left waiting for a sender whose kernel has faulted" * needs_gpu()) {
  partner const other;
  stream const on;
  if (partner::is_second()) {
    auto pool = shareable();
    send_stamped(other.socket(), pool, on, MiB, 1, 50'000'000);
    other.await();
    crash_a_kernel();
    other.await();
    _exit(0);
  }
  berth::shared_block const block = berth::receive_block_async(other.socket(), on);
  other.signal();
  CHECK(error_saying("failed", [&] { block.wait(); }) == EOWNERDEAD);
  on.wait();
  other.signal();
}

TEST_CASE("a receiver that closes its socket gives back what it had not read, and keeps the rest" * needs_gpu()) {
  partner other;
  stream const on;
  if (partner::is_second()) {
    berth::shared_block const block = berth::receive_block_async(other.socket(), on);
    other.await();
    other.close_socket();
    other.await();
    verify(on, block, 1);
    return on.wait();
  }
  auto pool = shareable();
  send_stamped(other.socket(), pool, on, 2 * MiB, 1);
  send_stamped(other.socket(), pool, on, 20 * MiB, 2);
  on.wait();
  other.signal();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 2 * MiB; }));
  other.signal();
}

TEST_CASE("a block that is let go during a capture stays until the graph is gone" * needs_gpu()) {
  partner const other;
  stream const on;
  if (partner::is_second()) {
    berth::shared_block block = berth::receive_block_async(other.socket(), on);
    {
      graph const reader{on, [&] {
                           CHECK_THROWS_AS(static_cast<void>(berth::receive_block_async(other.socket(), on)),
                                           std::invalid_argument);
                           verify(on, block, 1);
                           block = {};
                         }};
      other.signal(), other.await();
      reader.launch(on);
      on.wait();
    }
    return other.await();
  }
  auto pool = shareable();
  send_stamped(other.socket(), pool, on, 2 * MiB, 1);
  on.wait();
  other.await();
  usleep(300'000);
  CHECK(reserved_after_trim(pool) == 2 * MiB);
  other.signal();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
  other.signal();
}

TEST_CASE("a receiver whose kernel has faulted still gives back the blocks that it lets go" * needs_gpu()) {
  partner const other;
  stream const on;
  if (partner::is_second()) {
    berth::shared_block block = berth::receive_block_async(other.socket(), on);
    block.wait();
    crash_a_kernel();
    block = {};
    other.signal(), other.await();
    _exit(0);
  }
  auto pool = shareable();
  send_stamped(other.socket(), pool, on, MiB, 1);
  on.wait();
  other.await();
  CHECK(eventually([&] { return reserved_after_trim(pool) == 0; }));
  other.signal();
}

TEST_CASE("a sender that exits waits for the work on the blocks that it has sent" *
          doctest::skip(!has_gpu() || is_simulated())) {
  partner other;
  stream const on;
  if (partner::is_second()) {
    auto pool = shareable();
    send_stamped(other.socket(), pool, on, MiB, 1, 900'000);
    other.await();
    std::exit(0);
  }
  berth::shared_block const block = berth::receive_block_async(other.socket(), on);
  other.close_socket();
  usleep(300'000);
  other.signal();
  CHECK_NOTHROW(block.wait());
  verify(on, block, 1);
  finish_cleanly();
}

TEST_CASE("a receiver gives up a sender that died within a send, though the socket stays open" * needs_gpu()) {
  if (!partner::is_second()) warm_up_sharing();
  partner other;
  stream const on;
  std::size_t const descriptors = open_descriptors();
  if (partner::is_second()) {
    if (fork() == 0) {
      close(STDOUT_FILENO), close(STDERR_FILENO);
      other.await();
      _exit(0);
    }
    auto pool = shareable();
    void* const block = pool.allocate_sync(KiB);
    berth::send_block(other.socket(), pool, block, KiB, on);
    other.signal();
    for (;;) berth::send_block(other.socket(), pool, block, KiB, on);
  }
  other.await();
  usleep(300'000);  // By now the socket is full.
  other.kill();
  fcntl(other.socket(), F_SETFL, O_NONBLOCK);
  while (error_saying("receive", [&] { return berth::receive_block_async(other.socket(), on); }) == 0) {
  }
  CHECK(eventually([&] { return open_descriptors() <= descriptors; }));
  other.signal();
}

TEST_CASE("receive_block returns a finished block, or throws if the sender is killed with its work queued" *
          needs_gpu()) {
  partner other;
  stream const on;
  if (partner::is_second()) {
    auto pool = shareable<berth::pinned_pool>();
    send_stamped(other.socket(), pool, on, MiB, 1, 200'000);
    usleep(200'000);
    on.wait();
    send_stamped(other.socket(), pool, on, MiB, 2, 50'000'000);
    other.await();
    usleep(200'000);
    raise(SIGKILL);
  }
  berth::shared_block const finished = berth::receive_block(other.socket(), on);
  CHECK(*static_cast<std::uint32_t const*>(finished.data()) == 1);
  other.signal();
  CHECK(error_saying("sender ended", [&] { return berth::receive_block(other.socket(), on); }) == EOWNERDEAD);
  other.kill();
  on.wait();
}

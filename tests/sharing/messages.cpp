// Messages on a socket that has both its ends in this process.

#include "pools.hpp"

#include <berth/managed_pool.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <random>
#include <thread>

using namespace rig;

namespace {

class socket_pair {
 public:
  explicit socket_pair(int type = SOCK_STREAM) { REQUIRE(socketpair(AF_UNIX, type, 0, ends_) == 0); }
  socket_pair(socket_pair const&) = delete;
  socket_pair& operator=(socket_pair const&) = delete;
  ~socket_pair() { close(ends_[0]), close(ends_[1]); }

  int sending() const { return ends_[0]; }
  int receiving() const { return ends_[1]; }

  /// With two descriptors of no use attached.
  void send_raw(std::string text) const {
    iovec data{text.data(), text.size()};
    alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {};
    msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};
    *CMSG_FIRSTHDR(&header) = {CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    int const useless[] = {open("/dev/null", O_RDONLY), open("/dev/null", O_RDONLY)};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), useless, sizeof useless);
    REQUIRE(sendmsg(sending(), &header, 0) == static_cast<ssize_t>(text.size()));
    close(useless[0]), close(useless[1]);
  }

  /// One message, without its descriptors.
  std::string take_raw() const {
    char text[1024];
    ssize_t const bytes = recv(receiving(), text, sizeof text, MSG_DONTWAIT);
    return {text, static_cast<std::size_t>(std::max<ssize_t>(bytes, 0))};
  }

 private:
  int ends_[2] = {};
};

}  // namespace

TEST_CASE("a datagram socket, which never reports its peer's death, is refused at both ends") {
  stream const on;
  socket_pair const pair{SOCK_DGRAM};
  CHECK(error_saying("datagram", [&] { berth::send_block(pair.sending(), shareable(), nullptr, 0, on); }) ==
        EPROTOTYPE);
  CHECK(error_saying("datagram", [&] { return berth::receive_block(pair.receiving(), on); }) == EPROTOTYPE);
}

TEST_CASE("a short, foreign or newer message gets a clear error, and leaks no descriptor") {
  stream const on;
  for (int const type : {SOCK_STREAM, SOCK_SEQPACKET}) {
    socket_pair const pair{type};
    auto const receive = [&] { return berth::receive_block(pair.receiving(), on); };
    berth::send_block(pair.sending(), shareable(), nullptr, 0, on);
    std::string const empty = pair.take_raw();
    std::string newer = empty;
    ++newer.at(6);

    std::size_t const descriptors = open_descriptors();
    pair.send_raw(empty.substr(0, 20));
    CHECK(error_saying("too short", receive) == EBADMSG);
    pair.send_raw("GET / HTTP/1.1\r\n\r\n");
    CHECK(error_saying("not from berth::send_block", receive) == EBADMSG);
    pair.send_raw(newer);
    CHECK(error_saying("sender's berth is newer", receive) == EPROTONOSUPPORT);
    pair.send_raw(empty);
    CHECK(receive().empty());
    CHECK(open_descriptors() <= descriptors);
  }
}

TEST_CASE("messages that have lost their descriptors are refused, and the block goes back" * needs_gpu()) {
  stream const on;
  socket_pair const pair{SOCK_SEQPACKET};
  auto pool = shareable();
  send_stamped(pair.sending(), pool, on, KiB, 1);
  on.wait();
  std::vector<std::string> frames;
  for (std::string each; !(each = pair.take_raw()).empty();) frames.push_back(each);
  REQUIRE(frames.size() == 3);
  auto const receive = [&] { return berth::receive_block(pair.receiving(), on); };
  for (std::string const& each : frames) pair.send_raw(each);
  CHECK(error_saying("no pipe", receive) == EBADMSG);
  pair.send_raw(frames.back());
  CHECK(error_saying("another process has read", receive) == EBADMSG);
  pool.trim();
  CHECK(pool.statistics().reserved_bytes == 0);

  send_stamped(pair.sending(), pool, on, KiB, 2);
  on.wait();
  verify(on, receive(), 2);
  finish_cleanly();
}

TEST_CASE("a receiver with no descriptor to spare says so, and then goes on" * needs_gpu()) {
  if (!is_isolated()) return;
  stream const on;
  socket_pair const pair;
  auto pool = shareable();
  auto const receive = [&] { return berth::receive_block(pair.receiving(), on); };
  send_stamped(pair.sending(), pool, on, KiB, 1);
  on.wait();
  berth::shared_block const first = receive();
  send_stamped(pair.sending(), pool, on, 5 * MiB, 2);
  on.wait();
  static_cast<void>(receive());
  // The next block lies at the same place on new pages, so the old ones must not pass for them.
  void* const neighbour = pool.allocate_sync(6 * MiB);
  void* const old = send_stamped(pair.sending(), pool, on, 6 * MiB, 2);
  on.wait();
  static_cast<void>(receive());
  pool.trim();
  REQUIRE(send_stamped(pair.sending(), pool, on, 6 * MiB, 2) == old);
  on.wait();

  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  rlimit const none{3, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  int error = 0;
  if (berth_receive_block(pair.receiving(), on) == nullptr) error = berth_last_error()->code;
  setrlimit(RLIMIT_NOFILE, &usual);
  CHECK(error == EMFILE);

  send_stamped(pair.sending(), pool, on, 5 * MiB, 3);
  on.wait();
  verify(on, receive(), 3);
  verify(on, first, 1);
  finish_cleanly();
  pool.deallocate_sync(neighbour, 6 * MiB);
}

TEST_CASE("only a shareable pool's live bytes can be sent, and only over a Unix socket" * needs_gpu()) {
  stream const on;
  socket_pair const pair;
  berth::device_pool ordinary;
  auto pool = shareable();
  void* const foreign = ordinary.allocate_sync(KiB);
  auto* const block = static_cast<char*>(pool.allocate_sync(KiB));
  auto const send = [&](auto const& from, void const* start, std::size_t bytes) {
    berth::send_block(pair.sending(), from, start, bytes, on);
  };
  CHECK_THROWS_WITH_AS(send(ordinary, foreign, KiB), doctest::Contains("shareable"), std::invalid_argument);
  CHECK_THROWS_WITH_AS(send(pool, foreign, KiB), doctest::Contains("one live block"), std::invalid_argument);
  CHECK_THROWS_AS(send(pool, block + 1, KiB), std::invalid_argument);
  CHECK_THROWS_AS(send(pool, block + 1, SIZE_MAX), std::invalid_argument);
  graph const capture{on, [&] { CHECK_THROWS_WITH(send(pool, block, KiB), doctest::Contains("capturing")); }};

  int const file = open("/dev/null", O_RDWR);
  CHECK(error_saying("send", [&] { berth::send_block(file, pool, block, KiB, on); }) == ENOTSOCK);
  CHECK(error_saying("receive", [&] { return berth::receive_block(file, on); }) == ENOTSOCK);
  close(file);
  CHECK(error_saying("send", [&] { berth::send_block(-1, pool, block, KiB, on); }) == EBADF);
  int const unconnected = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(error_saying("Unix", [&] { berth::send_block(unconnected, pool, block, KiB, on); }) == EAFNOSUPPORT);
  close(unconnected);

  pool.deallocate_sync(block, KiB);
  CHECK_THROWS_AS(send(pool, block, KiB), std::invalid_argument);
  ordinary.deallocate_sync(foreign, KiB);
  CHECK(pair.take_raw().empty());
  pool.trim();
  CHECK(pool.statistics().reserved_bytes == 0);
}

TEST_CASE("a socket that does not block gives EAGAIN, and loses nothing" * needs_gpu()) {
  stream const on;
  socket_pair const pair{SOCK_STREAM | SOCK_NONBLOCK};
  auto pool = shareable();
  auto const receive = [&] { return berth::receive_block(pair.receiving(), on); };
  CHECK(error_saying("receive", receive) == EAGAIN);
  void* const block = pool.allocate_sync(KiB);
  std::size_t sent = 0;
  while (error_saying("send", [&] { berth::send_block(pair.sending(), pool, block, KiB, on); }) == 0) ++sent;
  pool.deallocate_sync(block, KiB);
  for (std::size_t i = 0; i < sent; ++i) CHECK(receive().size() == KiB);
  CHECK(error_saying("receive", receive) == EAGAIN);
  pool.trim();
  CHECK(pool.statistics().reserved_bytes == 0);
}

TEST_CASE("options that a shareable pool cannot have are refused") {
  berth::pool_options options;
  options.shareable = true;
  CHECK_THROWS_WITH_AS(berth::managed_pool{options}, doctest::Contains("device and pinned"), std::invalid_argument);
  options.backing = berth::backing::slabs;
  CHECK_THROWS_WITH_AS(berth::device_pool{options}, doctest::Contains("backing::slabs"), std::invalid_argument);
}

TEST_CASE("stress: threads send, receive and trim over one socket" * needs_gpu()) {
  constexpr int threads_a_side = 3, blocks_each = 400;
  socket_pair const pair;
  auto pool = shareable<berth::pinned_pool>(32 * MiB);
  std::atomic<int> right{0};
  auto const send = [&](unsigned seed) {
    stream const on;
    std::mt19937 random{seed};
    for (int i = 0; i < blocks_each; ++i) {
      std::size_t const bytes = 4 + random() % (std::size_t{64} << random() % 17);
      void* const block = pool.allocate(cudaStream_t{on}, bytes);
      *static_cast<std::uint32_t*>(block) = static_cast<std::uint32_t>(bytes);
      berth::send_block(pair.sending(), pool, block, bytes, on);
      pool.deallocate(cudaStream_t{on}, block, bytes);
      if (random() % 50 == 0) pool.trim();
    }
  };
  auto const receive = [&] {
    stream const on;
    for (int i = 0; i < blocks_each; ++i) {
      berth::shared_block const block = berth::receive_block(pair.receiving(), on);
      right += *static_cast<std::uint32_t const*>(block.data()) == block.size() ? 1 : 0;
    }
  };
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < threads_a_side; ++seed)
    threads.emplace_back(send, seed), threads.emplace_back(receive);
  for (std::thread& each : threads) each.join();
  CHECK(right == threads_a_side * blocks_each);
  pool.trim();
  pool.validate();
  CHECK(pool.statistics().reserved_bytes == 0);
}

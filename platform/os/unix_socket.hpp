#pragma once

#include "platform/os/descriptor.hpp"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace berth::core {

/// The caller's connected Unix socket, of type SOCK_STREAM or SOCK_SEQPACKET, which is only borrowed. Failures
/// throw std::system_error.
class unix_socket {
 public:
  /// In one message. Few enough that a process near its limit of open files can still take them.
  static constexpr std::size_t most_descriptors = 32;

  /// `doing` completes "berth: cannot ..." in this object's errors.
  unix_socket(int number, char const* doing);

  /// The same for every descriptor of this socket, and for no other socket.
  std::uint64_t identity() const noexcept { return identity_; }

  /// Whether the descriptor has been closed since, or names something else now.
  bool was_closed() const noexcept;

  /// Whether nothing waits to be read.
  bool is_drained() const noexcept;

  /// Requires a message so short that Linux sends all of it or none. Raises no signal.
  template <class Message>
  void send(Message const& message, std::vector<descriptor> const& attached) const {
    send(&message, sizeof message, attached);
  }

  struct arrival {
    std::size_t bytes;  ///< Zero at the end. More than was asked for if a datagram was cut.
    std::vector<descriptor> attached;
    bool has_lost_descriptors;
  };
  arrival receive(void* message, std::size_t bytes) const;

 private:
  void send(void const* message, std::size_t bytes, std::vector<descriptor> const& attached) const;

  int number_;
  char const* doing_;
  std::uint64_t identity_ = 0;
};

}  // namespace berth::core

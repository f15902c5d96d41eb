#include "platform/os/unix_socket.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cassert>
#include <cerrno>
#include <cstring>

namespace berth::core {
namespace {

/// With room to spare for the credentials that the socket's owner may have asked for.
struct alignas(cmsghdr) control_buffer {
  char bytes[CMSG_SPACE(unix_socket::most_descriptors * sizeof(int)) + 512];
};

}  // namespace

unix_socket::unix_socket(int number, char const* doing) : number_(number), doing_(doing) {
  struct stat status{};
  if (fstat(number, &status) != 0) throw_system_error(errno, doing);
  if (!S_ISSOCK(status.st_mode)) throw_system_error(ENOTSOCK, doing);
  identity_ = status.st_ino;
  int type = 0;
  socklen_t size = sizeof type;
  getsockopt(number, SOL_SOCKET, SO_TYPE, &type, &size);
  if (type != SOCK_STREAM && type != SOCK_SEQPACKET) {
    throw_system_error(EPROTOTYPE, std::string{doing} +
                                       ": `socket` is a datagram socket, which never reports that its peer has "
                                       "died. Use SOCK_STREAM or SOCK_SEQPACKET");
  }
}

bool unix_socket::was_closed() const noexcept {
  struct stat status{};
  return fstat(number_, &status) != 0 || !S_ISSOCK(status.st_mode) || status.st_ino != identity_;
}

bool unix_socket::is_drained() const noexcept {
  int waiting = 0;
  return ioctl(number_, FIONREAD, &waiting) == 0 && waiting == 0;
}

void unix_socket::send(void const* message, std::size_t bytes, std::vector<descriptor> const& attached) const {
  assert(attached.size() <= most_descriptors);
  iovec data{const_cast<void*>(message), bytes};
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  control_buffer control{};
  if (!attached.empty()) {
    // Other kinds of socket would drop the descriptors in silence.
    int domain = 0;
    socklen_t size = sizeof domain;
    getsockopt(number_, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    if (domain != AF_UNIX) throw_system_error(EAFNOSUPPORT, std::string{doing_} + ": it takes a Unix socket");
    header.msg_control = control.bytes;
    header.msg_controllen = CMSG_SPACE(attached.size() * sizeof(int));
    cmsghdr& rights = *CMSG_FIRSTHDR(&header);
    rights.cmsg_len = CMSG_LEN(attached.size() * sizeof(int));
    rights.cmsg_level = SOL_SOCKET;
    rights.cmsg_type = SCM_RIGHTS;
    for (std::size_t i = 0; i < attached.size(); ++i) {
      int const number = attached[i].number();
      std::memcpy(CMSG_DATA(&rights) + i * sizeof number, &number, sizeof number);
    }
  }
  while (sendmsg(number_, &header, MSG_NOSIGNAL) < 0) {
    if (errno == EINTR) continue;
    if (errno != ETOOMANYREFS) throw_system_error(errno, doing_);
    // A user may have only so many descriptors under way. That passes as a full socket does.
    pollfd hangup{number_, 0, 0};
    if (poll(&hangup, 1, 1) > 0) throw_system_error(EPIPE, doing_);
  }
}

unix_socket::arrival unix_socket::receive(void* message, std::size_t bytes) const {
  iovec data{message, bytes};
  control_buffer control;
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = control.bytes;
  header.msg_controllen = sizeof control.bytes;
  ssize_t received = 0;
  while ((received = recvmsg(number_, &header, MSG_CMSG_CLOEXEC)) < 0) {
    if (errno != EINTR) throw_system_error(errno, doing_);
  }

  arrival found{static_cast<std::size_t>(received) + ((header.msg_flags & MSG_TRUNC) != 0 ? 1 : 0),
                {},
                (header.msg_flags & MSG_CTRUNC) != 0};
  for (cmsghdr* each = CMSG_FIRSTHDR(&header); each != nullptr; each = CMSG_NXTHDR(&header, each)) {
    if (each->cmsg_level != SOL_SOCKET || each->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= each->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(each) + at, sizeof number);
      found.attached.emplace_back(number);
    }
  }
  return found;
}

}  // namespace berth::core

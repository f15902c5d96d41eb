// What receive_block reads, on the simulator. The input is the first bytes of the control page, and then frames,
// each after a byte that chooses its descriptors.

#include "targets.hpp"

#include "platform/memory_source.hpp"
#include "platform/os/unix_socket.hpp"
#include "pool/sharing/protocol.hpp"

#include <berth/berth.h>

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

namespace fuzz {
namespace {

using berth::core::descriptor;
using berth::core::protocol::frame;

constexpr std::size_t control_page_prefix_bytes = 48;
constexpr std::size_t max_frame_count = 16;

/// A file as the simulator exports a page: the size beyond the page tells its location.
descriptor make_page(bool is_on_host, std::string_view contents = "") {
  constexpr std::size_t host_location = 12;
  descriptor file{memfd_create("page", MFD_CLOEXEC)};
  auto const file_bytes =
      static_cast<off_t>(berth::core::page_source::smallest_page + (is_on_host ? host_location : 0));
  if (ftruncate(file.number(), file_bytes) != 0 || pwrite(file.number(), contents.data(), contents.size(), 0) < 0)
    std::abort();
  return file;
}

/// Each pair of bits in `choices` attaches a pipe, the control page or a device page. Zero ends the list.
std::vector<descriptor> make_attachments(unsigned choices, descriptor const& pipe, descriptor const& control_page) {
  std::vector<descriptor> attachments;
  for (; choices % 4 != 0; choices /= 4) {
    descriptor const& existing = choices % 4 == 1 ? pipe : control_page;
    attachments.push_back(choices % 4 == 3 ? make_page(false)
                                           : descriptor{fcntl(existing.number(), F_DUPFD_CLOEXEC, 0)});
  }
  return attachments;
}

}  // namespace

bool parse_messages(std::string_view input) {
  static std::uint64_t run_count = 0;
  ++run_count;
  int sockets[2] = {};
  int pipe_ends[2] = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0 || pipe(pipe_ends) != 0) std::abort();
  descriptor const receiving_socket{sockets[1]};
  descriptor pipe_writer{pipe_ends[1]};
  {
    descriptor const sending_socket{sockets[0]};
    descriptor const pipe_reader{pipe_ends[0]};
    descriptor const control_page = make_page(true, input.substr(0, control_page_prefix_bytes));
    input.remove_prefix(std::min(input.size(), control_page_prefix_bytes));
    for (std::size_t count = 0; count < max_frame_count && input.size() > sizeof(frame); ++count) {
      frame message;
      std::memcpy(static_cast<void*>(&message), input.data() + 1, sizeof message);
      message.channel += run_count << 32;  // Earlier runs' channels linger for a moment.
      berth::core::unix_socket{sending_socket.number(), "send a frame"}.send(
          message, make_attachments(static_cast<unsigned char>(input.front()), pipe_reader, control_page));
      input.remove_prefix(1 + sizeof message);
    }
  }

  bool has_error = false;
  std::vector<berth_shared_block*> blocks;
  for (;;) {
    if (berth_shared_block* const block = berth_receive_block_async(receiving_socket.number(), nullptr)) {
      blocks.push_back(block);
      continue;
    }
    berth_error const& error = *berth_last_error();
    if (error.status == BERTH_ERROR_SYSTEM && error.code == ECONNRESET) break;
    if (error.status == BERTH_ERROR_INTERNAL) throw std::logic_error{error.message};
    has_error = true;
  }
  pipe_writer = descriptor{};  // The sender dies, which must end every wait.
  for (berth_shared_block* const block : blocks) {
    berth_shared_block_wait(block);
    berth_shared_block_release(block);
  }
  cudaDeviceSynchronize();
  return !has_error && !blocks.empty();
}

}  // namespace fuzz

#include "pool/sharing/receiver.hpp"

#include "pool/background_thread.hpp"

#include <cerrno>

namespace berth::core {
namespace {

constexpr char const* receiving = "receive a block";

/// This process's.
class receiving_channels {
 public:
  /// A block's frames must be dealt with in order, so the threads that read one socket take turns.
  std::shared_ptr<std::mutex> turn_at(unix_socket const& socket) {
    std::lock_guard const lock{mutex_};
    if (turns_.size() >= sweep_at_) {
      for (auto each = turns_.begin(); each != turns_.end();)
        each = each->second.use_count() == 1 ? turns_.erase(each) : std::next(each);
      sweep_at_ = 2 * turns_.size() + 16;
    }
    auto& turn = turns_[socket.identity()];
    if (turn == nullptr) turn = std::make_shared<std::mutex>();
    return turn;
  }

  void open(unix_socket const& socket, protocol::frame const& opening, std::vector<descriptor> attached) {
    if (attached.size() != 2 || find(opening.channel) != nullptr) reject_frame("the message opens no channel");
    if (!has_device()) throw_cuda_error(CUDA_ERROR_NO_DEVICE, receiving);
    auto const made = std::make_shared<receiving_channel>(socket, opening, std::move(attached));
    made->watch();
    {
      std::lock_guard const lock{mutex_};
      channels_[opening.channel] = made;
    }
    auto const tidy = [this, made, id = opening.channel] {
      if (!made->tidy()) return true;
      std::lock_guard const lock{mutex_};
      channels_.erase(id);
      return false;
    };
    background_thread::repeat(tidy, protocol::tidy_period);
  }

  std::shared_ptr<receiving_channel> find(std::uint64_t id) {
    std::lock_guard const lock{mutex_};
    auto const found = channels_.find(id);
    return found != channels_.end() ? found->second : nullptr;
  }

  void note_end_of(unix_socket const& socket) {
    std::unique_lock lock{mutex_};
    auto const all = channels_;
    lock.unlock();
    for (auto const& each : all) each.second->note_end_of(socket);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<receiving_channel>> channels_;
  std::unordered_map<std::uint64_t, std::shared_ptr<std::mutex>> turns_;  // By socket.
  std::size_t sweep_at_ = 16;
};

void require_our_frame(protocol::frame const& frame, std::size_t bytes) {
  constexpr std::size_t heading = sizeof frame.magic + sizeof frame.version;
  if (frame.magic != protocol::magic) reject_frame("the message is not from berth::send_block");
  if (bytes >= heading && frame.version > protocol::version) {
    throw_system_error(EPROTONOSUPPORT, std::string{receiving} +
                                            ": the sender's berth is newer, and speaks version " +
                                            std::to_string(frame.version) + " where this one speaks " +
                                            std::to_string(protocol::version));
  }
  if (bytes < sizeof frame) reject_frame("the message is too short");
  if (bytes > sizeof frame || frame.version != protocol::version || frame.type < protocol::frame::open ||
      frame.type > protocol::frame::block) {
    reject_frame("the message is not from berth::send_block");
  }
}

/// Deals with the frames before the next block's. A failure is thrown only at that one, so that the socket stays
/// in step.
std::pair<protocol::frame, std::exception_ptr> read_up_to_block(unix_socket const& socket) {
  auto& channels = per_process<receiving_channels>();
  std::exception_ptr first_failure;
  for (;;) {
    protocol::frame frame;
    unix_socket::arrival arrived = socket.receive(&frame, sizeof frame);
    if (arrived.bytes == 0) {
      channels.note_end_of(socket);
      throw_system_error(ECONNRESET, std::string{receiving} + ": the sender has closed the socket or ended");
    }
    require_our_frame(frame, arrived.bytes);
    if (frame.type == protocol::frame::block) return {frame, first_failure};
    auto const channel = channels.find(frame.channel);
    try {
      if (arrived.has_lost_descriptors) throw_system_error(EMFILE, receiving);
      if (frame.type == protocol::frame::open) {
        channels.open(socket, frame, std::move(arrived.attached));
      } else if (channel != nullptr) {
        channel->add_pages(frame, arrived.attached);
      }
    } catch (std::exception const&) {
      if (channel != nullptr) channel->lose_pages(frame);
      if (!first_failure) first_failure = std::current_exception();
    }
  }
}

}  // namespace

received_block::received_block(int socket_number, CUstream stream) {
  unix_socket const socket{socket_number, receiving};
  if (has_device() && is_capturing(stream)) {
    throw std::invalid_argument{"berth: cannot receive a block on a stream that is capturing."};
  }
  bound_stream const bound = has_device() ? bound_stream::bind(stream) : bound_stream{};
  auto& channels = per_process<receiving_channels>();
  auto const turn = channels.turn_at(socket);
  std::lock_guard const reading{*turn};
  auto const [frame, failure] = read_up_to_block(socket);
  is_host_ = frame.is_host != 0;
  if (frame.bytes == 0) return;
  try {
    auto channel = channels.find(frame.channel);
    if (channel == nullptr) reject_frame("another process has read the earlier messages, or they were lost");
    held_ = channel->take(socket, frame, bound);
    channel_ = std::move(channel);
  } catch (std::exception const&) {
    std::rethrow_exception(failure ? failure : std::current_exception());
  }
}

received_block::~received_block() {
  if (channel_ != nullptr && generation_ == process::generation()) channel_->let_go(held_);
}

void received_block::wait() const {
  if (channel_ != nullptr && has_device()) channel_->wait(held_);
}

}  // namespace berth::core

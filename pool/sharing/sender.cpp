#include "pool/sharing/sender.hpp"

#include "platform/cuda/streams.hpp"
#include "platform/os/unix_socket.hpp"
#include "pool/background_thread.hpp"
#include "pool/pool.hpp"
#include "pool/sharing/loan_book.hpp"

#include <unistd.h>

#include <cstdlib>
#include <random>

namespace berth::core {
namespace {

constexpr char const* sending = "send a block";

/// A process that ends with its work still queued leaves the receiver with unfinished blocks. A kernel that never
/// ends must not keep it alive, though.
constexpr auto patience_at_exit = std::chrono::seconds{10};

/// The sender's end of a channel: what the receiver has been told. It closes once the socket or the receiver is
/// gone or the receiver has no page, and all blocks are back.
class sending_channel {
 public:
  sending_channel(unix_socket const& socket, std::shared_ptr<page_directory> directory, source_traits const& memory)
      : directory_(std::move(directory)), socket_(socket) {
    std::random_device random;
    blank_.channel = std::uint64_t{random()} << 32 | random();
    blank_.is_host = memory.is_host_accessible ? 1 : 0;
    blank_.sender = getpid();
    if (!memory.is_host_accessible) blank_.gpu = device_uuid(memory.device);
  }

  bool serves(unix_socket const& socket, page_directory const& directory) const noexcept {
    return identity_ == socket.identity() && directory_.get() == &directory && book_->takes_more();
  }

  loan_book& book() const noexcept { return *book_; }

  /// False, with nothing done, if the channel has closed meanwhile.
  bool send(unix_socket const& socket, pool& owner, extent part, CUstream stream) {
    std::lock_guard const turn{sending_mutex_};
    if (is_closed_) return false;
    socket_ = socket;
    loan_book::ticket const loan = book_->lend(stream, started_context_of(stream));
    try {
      owner.lend(part, book_->completion_of(loan));
      if (!opening_.empty()) socket.send(frame_of(protocol::frame::open), opening_);
      opening_.clear();
      protocol::frame block = frame_of(protocol::frame::block, deliver_pages(socket, part), part);
      block.slot = loan.slot, block.turn = loan.turn;
      socket.send(block, {});
    } catch (...) {
      book_->cancel(loan);
      throw;
    }
    return true;
  }

  /// For the background thread. Says whether the channel has closed.
  bool tidy() {
    book_->give_up_failed();
    bool const has_pages = report_unmapped();
    std::unique_lock const turn{sending_mutex_, std::try_to_lock};
    if (!turn.owns_lock() || (has_pages && book_->takes_more() && !socket_.was_closed())) return false;
    is_closed_ = book_->close_if_settled();
    return is_closed_;
  }

 private:
  protocol::frame frame_of(std::uint32_t type) const noexcept {
    protocol::frame made = blank_;
    made.type = type;
    return made;
  }

  protocol::frame frame_of(std::uint32_t type, page_directory::entry const& first, extent part) const noexcept {
    protocol::frame made = frame_of(type);
    made.range = first.range_serial, made.range_bytes = first.range.bytes, made.page_bytes = first.page.bytes;
    made.offset = part.start - first.range.start, made.bytes = part.bytes;
    return made;
  }

  bool is_delivered(page_directory::entry const& mapping) {
    std::lock_guard const lock{pages_mutex_};
    return delivered_.count({mapping.page.start, mapping.serial}) != 0;
  }

  /// Gives one of the mappings under the block. While the pool unmaps nothing, what has been delivered stays so.
  page_directory::entry deliver_pages(unix_socket const& socket, extent part) {
    std::uint64_t const unmappings = directory_->unmappings();
    if (std::exchange(whole_since_, unmappings) != unmappings) whole_.clear();
    if (auto const after = whole_.upper_bound(part.start); after != whole_.begin()) {
      if (auto const& [end, first] = std::prev(after)->second; part.end() <= end) return first;
    }
    auto const pages = directory_->under(part);
    send_pages(socket, pages);
    whole_[pages.front().page.start] = {pages.back().page.end(), pages.front()};
    return pages.front();
  }

  /// Each run of those that the receiver lacks.
  void send_pages(unix_socket const& socket, std::vector<page_directory::entry> const& pages) {
    for (std::size_t first = 0; first < pages.size();) {
      std::vector<descriptor> run;
      std::size_t end = first;
      for (; end < pages.size() && run.size() < unix_socket::most_descriptors && !is_delivered(pages[end]); ++end) {
        run.push_back(export_page(pages[end].handle));
      }
      if (run.empty()) {
        ++first;
        continue;
      }
      extent const span{pages[first].page.start, run.size() * pages[first].page.bytes};
      protocol::frame frame = frame_of(protocol::frame::pages, pages[first], span);
      frame.delivery = ++deliveries_;
      socket.send(frame, run);
      std::lock_guard const lock{pages_mutex_};
      for (; first < end; ++first) {
        auto const& each = pages[first];
        delivered_[{each.page.start, each.serial}] = {frame.range, each.page.start - each.range.start, deliveries_};
      }
    }
  }

  /// Says whether the receiver is left with any page.
  bool report_unmapped() {
    std::uint64_t const unmappings = directory_->unmappings();
    std::lock_guard const lock{pages_mutex_};
    for (auto each = delivered_.begin(); each != delivered_.end() && unmappings != unmappings_reported_;) {
      bool const is_gone = !directory_->is_mapped(each->first.first, each->first.second);
      if (is_gone && !book_->tell(each->second)) return true;
      each = is_gone ? delivered_.erase(each) : std::next(each);
    }
    unmappings_reported_ = unmappings;
    return !delivered_.empty();
  }

  std::shared_ptr<page_directory> const directory_;

  // Held for the whole of a send, which may wait for the receiver. It guards what follows.
  std::mutex sending_mutex_;
  unix_socket socket_;
  std::uint64_t const identity_ = socket_.identity();
  protocol::frame blank_;
  std::vector<descriptor> opening_;  // Until the open frame has been sent.
  std::shared_ptr<loan_book> const book_ = std::make_shared<loan_book>(opening_);
  std::uint64_t deliveries_ = 0;
  std::map<address, std::pair<address, page_directory::entry>> whole_;  // Runs of delivered pages, and their ends.
  std::uint64_t whole_since_ = 0;
  bool is_closed_ = false;

  // Invariant: the receiver has or will get each mapping that is listed here, by its address and serial number.
  std::mutex pages_mutex_;
  std::map<std::pair<address, std::uint64_t>, protocol::unmapped_note> delivered_;
  std::uint64_t unmappings_reported_ = 0;
};

/// This process's.
class sending_channels {
 public:
  std::shared_ptr<sending_channel> find_or_open(unix_socket const& socket,
                                                std::shared_ptr<page_directory> const& directory,
                                                source_traits const& memory) {
    std::lock_guard const lock{mutex_};
    for (auto [each, end] = channels_.equal_range(socket.identity()); each != end; ++each) {
      if (each->second->serves(socket, *directory)) return each->second;
    }
    static int const at_exit = std::atexit([] { per_process<sending_channels>().wait_until_ready(); });
    static_cast<void>(at_exit);
    auto made = std::make_shared<sending_channel>(socket, directory, memory);
    auto const tidy = [this, made, key = socket.identity()] {
      bool const has_closed = made->tidy();
      if (has_closed) remove(key, made);
      return !has_closed;
    };
    background_thread::repeat(tidy, protocol::tidy_period);
    return channels_.emplace(socket.identity(), std::move(made))->second;
  }

 private:
  void remove(std::uint64_t key, std::shared_ptr<sending_channel> const& closed) {
    std::lock_guard const lock{mutex_};
    auto const [first, last] = channels_.equal_range(key);
    channels_.erase(std::find_if(first, last, [&closed](auto const& each) { return each.second == closed; }));
  }

  void wait_until_ready() {
    auto const deadline = clock::now() + patience_at_exit;
    std::lock_guard const lock{mutex_};
    for (auto const& each : channels_) {
      loan_book& book = each.second->book();
      for (backoff patient; book.is_awaited() && clock::now() < deadline; patient.pause()) {
        succeeds([&book] { book.give_up_failed(); });
      }
    }
  }

  std::mutex mutex_;
  std::unordered_multimap<std::uint64_t, std::shared_ptr<sending_channel>> channels_;  // By socket.
};

}  // namespace

void send_block(int socket_number, pool& owner, extent part, CUstream stream) {
  auto const directory = owner.directory_for(part);
  unix_socket const socket{socket_number, sending};
  source_traits const& memory = owner.source().traits();
  if (part.bytes == 0) {
    protocol::frame empty;
    empty.type = protocol::frame::block;
    empty.is_host = memory.is_host_accessible ? 1 : 0;
    return socket.send(empty, {});
  }
  if (is_capturing(stream))
    throw std::invalid_argument{"berth: cannot send a block on a stream that is capturing."};
  auto& channels = per_process<sending_channels>();
  while (!channels.find_or_open(socket, directory, memory)->send(socket, owner, part, stream)) {
  }
}

}  // namespace berth::core

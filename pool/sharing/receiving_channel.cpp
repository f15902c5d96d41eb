#include "pool/sharing/receiving_channel.hpp"

#include "platform/cuda/captures.hpp"
#include "pool/capture_table.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace berth::core {
namespace {

/// A sender may die between lending a block and sending its frame, and a relative may keep the socket open. A frame
/// that has been read is dealt with well within this.
constexpr int tidies_for_last_frame = 20;

[[noreturn]] void throw_unfinished() {
  throw_system_error(EOWNERDEAD,
                     "use a shared block: its sender ended or failed before its work on it had finished");
}

}  // namespace

receiving_channel::receiving_channel(unix_socket const& socket, protocol::frame const& opening,
                                     std::vector<descriptor> attached)
    : pipe_(std::move(attached.at(0))),
      board_(attached.at(1)),
      sender_(opening.sender),
      socket_(socket),
      mirror_(opening) {}

void receiving_channel::watch() {
  start_thread([self = shared_from_this()] {
    for (protocol::unmapped_note note{}; self->pipe_.read(&note, sizeof note);) {
      std::lock_guard const adding{self->notes_mutex_};
      succeeds([&] { self->unmapped_.push_back(note); });
    }
    self->give_up_on_sender();
    self->has_sender_left_ = true;
  }).detach();
  if (fork_hook::has_forked()) board_->has_receiver_forked = 1;
  board_->receiver = pipe_.maker() == sender_ ? getpid() : protocol::board::in_another_namespace;
}

void receiving_channel::add_pages(protocol::frame const& delivery, std::vector<descriptor> const& pages) {
  lock const held{mutex_};
  mirror_.add(delivery, pages);
}

void receiving_channel::lose_pages(protocol::frame const& delivery) {
  board_->is_refused = 1;
  lock const held{mutex_};
  mirror_.remove(delivery);
}

receiving_channel::holding receiving_channel::take(unix_socket const& socket, protocol::frame const& block,
                                                   bound_stream const& stream) {
  if (block.slot >= board_->slots_in_use()) reject_frame("the message names no block");
  protocol::slot& slot = board_->slots[block.slot];
  lock const held{mutex_};
  socket_ = socket;
  auto const earlier = held_.find(block.slot);
  if (slot.turn != block.turn || has_reached(slot.done, block.turn) ||
      (earlier != held_.end() && earlier->second.turn == block.turn)) {
    reject_frame("it has been received before, or went back when the socket's descriptor was closed");
  }
  try {
    extent const place = mirror_.find(block);
    context const owner = started_context_of(stream.handle);
    held_[block.slot] = {place, block.turn, owner};
    if (!has_reached(slot.ready, block.turn) && pipe_.is_cut()) slot.give_up();
    if (slot.ready == block.turn + 1) throw_unfinished();
    if (slot.ready != block.turn) hold_until(stream.handle, owner, slot.ready, block.turn);
    return {place, block.slot, block.turn, stream};
  } catch (...) {
    return_block(block.slot, block.turn);
    throw;
  }
}

void receiving_channel::wait(holding const& held) const {
  stream_flag const& ready = board_->slots[held.slot].ready;
  for (backoff patient; !has_reached(ready, held.turn);) patient.pause();
  if (ready != held.turn) throw_unfinished();
}

void receiving_channel::let_go(holding const& held) noexcept {
  if (process::is_exiting()) return;  // The stream may be gone. The sender learns of the exit.
  protocol::slot& slot = board_->slots[held.slot];
  CUstream const stream = held.stream.handle;
  unordered_block later{held.slot, held.turn, {}};
  bool is_queued = false;
  succeeds([&] {
    if (held.stream.owner.was_reset()) return;
    if (is_capturing(stream)) observe_capture(stream);
    later.graphs = seen_captures::list_open();
    if (!later.graphs.empty() || !held.stream.is_at_home()) return;
    context const owner = started_context_of(stream);
    // The legacy stream cannot be touched while a blocking stream captures.
    if (context_scope const scope{owner}; may_be_capturing(stream)) return;
    slot.let_go = held.turn;  // Once the next flag is up, the slot may have another turn.
    raise_after(stream, owner, slot.done, held.turn);
    is_queued = true;
  });
  if (is_queued) return;
  std::lock_guard const adding{notes_mutex_};
  succeeds([&] { unordered_.push_back(std::move(later)); });
}

void receiving_channel::note_end_of(unix_socket const& socket) {
  lock const held{mutex_};
  is_socket_at_end_ = is_socket_at_end_ || socket.identity() == socket_.identity();
}

bool receiving_channel::tidy() {
  return_unordered();
  bool const has_sender_left = has_sender_left_;
  std::vector<protocol::unmapped_note> notes;
  {
    std::lock_guard const taking{notes_mutex_};
    notes.swap(unmapped_);
  }
  lock const held{mutex_};
  for (auto const& each : notes) mirror_.remove(each);
  forget_returned(held);
  if (tidies_since_drained_ != 0 || (has_sender_left && socket_.is_drained())) ++tidies_since_drained_;
  is_socket_at_end_ = is_socket_at_end_ || tidies_since_drained_ > tidies_for_last_frame;
  bool const is_socket_gone = is_socket_at_end_ || socket_.was_closed();
  if (is_socket_gone) board_->is_refused = 1;
  if (!has_sender_left && !is_socket_gone) return false;
  if (!settle_unread(held, is_socket_gone) || !has_sender_left) return false;

  std::vector<extent> blocks;
  blocks.reserve(held_.size());
  for (auto const& each : held_) blocks.push_back(each.second.block);
  mirror_.keep_only(std::move(blocks));
  return held_.empty();
}

void receiving_channel::give_up_on_sender() noexcept {
  std::for_each_n(board_->slots.begin(), board_->slots_in_use(), std::mem_fn(&protocol::slot::give_up));
}

/// Requires that no work of this process uses the block.
void receiving_channel::return_block(std::uint32_t slot, std::uint32_t turn) noexcept {
  std::uint32_t before = turn - 2;
  board_->slots[slot].done.compare_exchange_strong(before, turn);
}

void receiving_channel::return_unordered() {
  auto const is_due = [](unordered_block const& block) { return are_all_over(block.graphs); };
  std::unique_lock changing{notes_mutex_};
  auto const due = std::partition(unordered_.begin(), unordered_.end(), is_due) - unordered_.begin();
  if (due == 0) return;
  changing.unlock();
  device_set working;
  failed_contexts failed;
  for (int device = 0; device < driver().devices; ++device) {
    context const owner = context_in_use(device);
    working[static_cast<std::size_t>(device)] = owner.handle != nullptr && !failed.has(owner);
  }
  device_fence::wait_for(working, device_fence::caller::background);
  changing.lock();
  std::for_each_n(unordered_.begin(), due, [this](auto const& each) { return_block(each.slot, each.turn); });
  unordered_.erase(unordered_.begin(), unordered_.begin() + due);
}

/// A context that has failed raises no flag, but its work is over too.
void receiving_channel::forget_returned(lock const& /*held*/) {
  failed_contexts failed;
  for (auto each = held_.begin(); each != held_.end();) {
    protocol::slot const& slot = board_->slots[each->first];
    std::uint32_t const turn = each->second.turn;
    auto const is_back = [&] { return has_reached(slot.done, turn); };
    if (slot.let_go == turn && !is_back() && failed.has(each->second.owner)) return_block(each->first, turn);
    each = is_back() ? held_.erase(each) : std::next(each);
  }
}

/// Says whether no block is left unread. If they can no longer be read, they go back.
bool receiving_channel::settle_unread(lock const& /*held*/, bool is_socket_gone) {
  for (std::uint32_t index = 0; index < board_->slots_in_use(); ++index) {
    protocol::slot const& slot = board_->slots[index];
    std::uint32_t const turn = slot.turn;
    auto const taken = held_.find(index);
    if (slot.done != turn - 2 || (taken != held_.end() && taken->second.turn == turn)) continue;
    if (!is_socket_gone) return false;
    return_block(index, turn);
  }
  return true;
}

}  // namespace berth::core

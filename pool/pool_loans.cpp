// Blocks that are used outside the order of their own stream: by a second stream, a graph or another process.

#include "pool/pool.hpp"

#include <ranges>

namespace berth::core {
namespace {

/// A receiver that lets go of nothing for this long may never do so, and then the allocation fails.
constexpr auto patience_for_receiver = std::chrono::seconds{2};

bool are_bound_to_end(loan_table::completion_list const& awaited) {
  return std::all_of(awaited.begin(), awaited.end(), [](auto const& each) { return each->is_bound_to_end(); });
}

}  // namespace

void pool::record_use(void* block, std::shared_ptr<graph_life> graph) {
  pool_lock const lock{mutex_};
  if (backings_.region_at(to_address(block)) == nullptr) {
    throw std::invalid_argument{"berth: cannot record a use of this block: it is not from this pool."};
  }
  if (!backings_.blocks().has(to_address(block))) {
    throw std::invalid_argument{"berth: record_use: `block` is " + format_address(to_address(block)) +
                                ", which is not the start of a live block."};
  }
  block_note& note = note_on(lock, to_address(block));
  note.only_stream = block_note::no_stream;
  if (graph != nullptr) add_graphs(note.graphs, {std::move(graph)});
}

void pool::record_lasting_use(void* block, stream_order const& user) {
  pool_lock const lock{mutex_};
  auto& users = note_on(lock, to_address(block)).other_streams;
  auto const is_same = [&user](stream_order const& each) { return each.id == user.id; };
  if (std::none_of(users.begin(), users.end(), is_same)) users.push_back(user);
}

bool pool::was_allocated_in(void* block, graph_life const* graph) {
  pool_lock const lock{mutex_};
  block_note const* const note = notes_.find(to_address(block));
  return note != nullptr && note->allocating_graph.get() == graph;
}

std::shared_ptr<page_directory> pool::directory_for(extent part) {
  pool_lock const lock{mutex_};
  if (!is_shareable()) {
    throw std::invalid_argument{"berth: cannot send a block: its pool was not made with pool_options::shareable."};
  }
  if (part.bytes == 0) return nullptr;
  block_around(lock, part);
  if (backings_.directory() == nullptr) throw_cuda_error(CUDA_ERROR_NO_DEVICE, "send a block");
  return backings_.directory();
}

void pool::lend(extent part, std::shared_ptr<completion> loan) {
  pool_lock const lock{mutex_};
  auto& loans = note_on(lock, block_around(lock, part)).loans;
  // A block that is sent over and over would gather them. Asking a loan reaches no driver.
  if (loans.size() == loans.capacity()) {
    for (auto const& each : loans) each->poll();
    loans.erase(std::remove_if(loans.begin(), loans.end(), std::mem_fn(&completion::is_known_done)), loans.end());
    loans.reserve(2 * loans.size());
  }
  loans.push_back(std::move(loan));
}

block_note& pool::note_on(pool_lock const& lock, address block) {
  block_note& note = notes_[block];
  caches_.set_alert(lock, alert::noted, true);
  return note;
}

address pool::block_around(pool_lock const& /*lock*/, extent part) const {
  if (is_suspended()) throw std::invalid_argument{"berth: cannot send a block: its pool is suspended."};
  if (auto const after = lendable_.upper_bound(part.start); after != lendable_.begin()) {
    extent const block{std::prev(after)->first, std::prev(after)->second};
    if (block.contains(part.start) && part.bytes <= block.end() - part.start) return block.start;
  }
  throw std::invalid_argument{"berth: cannot send these " + std::to_string(part.bytes) +
                              " bytes: they do not lie within one live block of this pool."};
}

/// Takes a freed block that must outlast more than `order`, and says whether it did.
bool pool::keep_for_others(pool_lock& lock, freed_block& freed, stream_order order) noexcept {
  block_note& note = freed.note;
  auto& others = note.other_streams;
  auto const is_own = [&order](stream_order const& each) { return each.id == order.id; };
  others.erase(std::remove_if(others.begin(), others.end(), is_own), others.end());
  // In these cases a wait for the whole device follows, which covers every stream.
  if (order.id == 0 || !note.graphs.empty() || is_direct()) others.clear(), order = {};

  if (note.loans.empty() && others.empty() && note.graphs.empty()) return false;
  loan_table::entry& held = freed.record.front();
  held = {freed.block, std::move(note.loans), std::move(note.graphs), order.id == 0};
  if (held.awaited.empty() && others.empty()) {
    hold_for_graphs(lock, std::move(freed.record));
    return true;
  }
  if (auto const* own = this_thread::recent(*this, order.id)) own->cache->note_free(freed.block.bytes);
  if (order.id != 0) {
    others.push_back(order);
    backings_.reserved().count_driver_calls(others.size());
    reservation::transfer const recording{backings_.reserved(), lock};
    for (stream_order const& each : others) {
      auto event = each.mark(each.handle, nullptr);
      held.needs_fence = held.needs_fence || event == nullptr;
      if (event != nullptr) held.awaited.push_back(std::move(event));
    }
  }
  loans_.hold(std::move(freed.record));
  return true;
}

/// Asks about the `most` oldest and newest blocks on loan, and says whether any came back. Waits for none.
bool pool::poll_loans(pool_lock& lock, std::size_t most) {
  if (loans_.is_empty()) return false;
  {
    auto const chosen = loans_.awaited(most);
    unlocked const asking{lock};
    for (auto const& awaited : chosen) {
      for (auto const& each : awaited) {
        each->poll();
        if (!each->is_known_done()) break;
      }
    }
  }
  auto returned = loans_.take_returned(most);
  bool const has_any_returned = !returned.empty();
  while (!returned.empty()) {
    loan_table::entry_list record;
    record.splice(record.end(), returned, returned.begin());
    if (!record.front().graphs.empty()) {
      hold_for_graphs(lock, std::move(record));
    } else if (record.front().needs_fence) {
      quarantine(lock, record.front().block);
    } else {
      backings_.give(record.front().block, {});
    }
  }
  return has_any_returned;
}

/// Waits for the blocks that wait only for queued work, and not for those that a receiver still holds.
void pool::wait_for_loans(pool_lock& lock) {
  if (loans_.is_empty()) return;
  ++waits_;
  auto const all = loans_.awaited(unlimited);
  unlocked const waiting{lock};
  for (auto const& awaited : all) {
    if (!are_bound_to_end(awaited)) continue;
    for (auto const& each : awaited) each->wait();
  }
}

/// For a thread that is short of memory. Waits until some block on loan comes back; false if none is likely to.
bool pool::wait_for_a_loan(pool_lock& lock) {
  if (loans_.is_empty()) return false;
  ++waits_;
  auto const since = loans_.last_change();
  for (backoff patient; !poll_loans(lock, unlimited) && loans_.last_change() == since;) {
    bool const is_overdue = clock::now() > since + patience_for_receiver;
    auto const all = loans_.awaited(is_overdue ? unlimited : 0);
    unlocked const waiting{lock};
    if (!is_overdue) {
      patient.pause();
      continue;
    }
    auto const ending = std::ranges::find_if(all, are_bound_to_end);
    if (ending == all.end()) return false;
    for (auto const& work : *ending) work->wait();
  }
  return true;
}

/// Another process would go on using the old pages.
void pool::require_nothing_lent(pool_lock& lock) {
  if (!is_shareable()) return;
  wait_for_loans(lock);
  poll_loans(lock, unlimited);
  auto const is_out = [](auto const& loan) { return loan->poll(), !loan->is_known_done(); };
  auto const is_lent = [&](address block) {
    block_note const* const note = notes_.find(block);
    return note != nullptr && std::ranges::any_of(note->loans, is_out);
  };
  if (loans_.is_empty() && std::ranges::none_of(lendable_ | std::views::keys, is_lent) &&
      std::ranges::none_of(backings_.blocks().list_postponed(), is_lent, &extent::start)) {
    return;
  }
  throw std::invalid_argument{"berth: cannot suspend a pool while another process holds one of its blocks."};
}

}  // namespace berth::core

#pragma once

#include "workloads.hpp"

#include <deque>
#include <filesystem>
#include <fstream>
#include <map>

namespace bench {

/// An action,id,bytes trace, with frees added for what it leaves allocated.
struct trace {
  struct step {
    bool allocates;
    std::uint32_t slot;
    std::size_t bytes;
  };

  std::vector<step> steps;
  std::size_t slots = 0, peak_live_bytes = 0;

  explicit trace(std::filesystem::path const& path) {
    std::ifstream file{path};
    std::map<std::size_t, step> live;
    std::vector<std::uint32_t> spare_slots;
    std::size_t live_bytes = 0;
    std::string action;
    std::getline(file, action);
    for (std::size_t id = 0, bytes = 0;
         std::getline(file >> std::ws, action, ',') && (file >> id).ignore() >> bytes;) {
      if (action == "allocate") {
        if (spare_slots.empty()) spare_slots.push_back(static_cast<std::uint32_t>(slots++));
        steps.push_back(live[id] = {true, spare_slots.back(), bytes});
        spare_slots.pop_back();
        peak_live_bytes = std::max(peak_live_bytes, live_bytes += bytes);
      } else {
        steps.push_back({false, spare_slots.emplace_back(live.at(id).slot), bytes});
        live.erase(id);
        live_bytes -= bytes;
      }
    }
    if (!file.eof() || steps.empty()) throw std::runtime_error{path.string() + " is not an action,id,bytes trace"};
    for (auto const& each : live) steps.push_back({false, each.second.slot, each.second.bytes});
  }
};

/// Plays a trace again and again, each pass on the next of its streams. A twentieth of the peak is live all along,
/// so that the pool never empties.
template <class Subject>
class playback {
 public:
  playback(std::shared_ptr<Subject> subject, std::shared_ptr<trace const> played, std::size_t stream_count)
      : subject_(std::move(subject)),
        played_(std::move(played)),
        streams_(stream_count),
        blocks_(played_->slots),
        held_{nullptr, played_->peak_live_bytes / 20} {
    held_.start = subject_->on(streams_[0]).allocate(held_.bytes);
  }
  playback(playback const&) = delete;
  playback& operator=(playback const&) = delete;
  ~playback() { subject_->on(streams_[0]).deallocate(held_.start, held_.bytes); }

  /// Gives the nanoseconds that the pass took.
  double pass() {
    auto handle = subject_->on(streams_[passes_++ % streams_.size()]);
    auto const start = std::chrono::steady_clock::now();
    for (auto const& [allocates, slot, bytes] : played_->steps) {
      allocates ? void(blocks_[slot] = handle.allocate(bytes)) : handle.deallocate(blocks_[slot], bytes);
    }
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  }

  double reserved_over_live() const {
    return static_cast<double>(subject_->peak_reserved_bytes()) /
           static_cast<double>(played_->peak_live_bytes + held_.bytes);
  }

 private:
  std::shared_ptr<Subject> subject_;
  std::shared_ptr<trace const> played_;
  std::deque<stream> streams_;
  std::vector<void*> blocks_;
  sized_block held_;
  std::size_t passes_ = 0;
};

/// Twenty passes on a new pool. The first is timed apart, and the second not at all.
template <class Subject>
void play(benchmark::State& state, playback<Subject>& player, std::size_t calls) {
  double later = 0;
  for ([[maybe_unused]] auto once : state) {
    state.counters["first pass"] = player.pass();
    player.pass();
    for (int pass = 3; pass <= 20; ++pass) later += player.pass();
  }
  state.counters["call"] = later / 18 / static_cast<double>(calls);
  state.counters["reserved"] = player.reserved_over_live();
}

/// For each trace beside the program, and each in the folder that BENCH_TRACES names.
template <class Make>
void add_traces(std::string const& name, Make make) {
  using subject = typename decltype(make())::element_type;
  char const* more = std::getenv("BENCH_TRACES");
  for (std::string const& folder : {own_folder(), std::string{more != nullptr ? more : ""}}) {
    if (folder.empty()) continue;
    for (auto const& file : std::filesystem::directory_iterator{folder}) {
      if (file.path().extension() != ".csv") continue;
      auto const played = std::make_shared<trace const>(file.path());
      std::string const ending = "/" + file.path().stem().string() + "/" + name;
      for (std::size_t const streams : {1, 4}) {
        auto const run = [=](benchmark::State& state) {
          current_job::end();
          playback<subject> player{make(), played, streams};
          play(state, player, played->steps.size());
        };
        std::string const group = streams == 1 ? "trace" : "trace on four streams";
        benchmark::RegisterBenchmark((group + ending).c_str(), run)->UseRealTime()->Iterations(1);
      }
    }
  }
}

}  // namespace bench

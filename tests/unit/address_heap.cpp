#include "pool/address_heap.hpp"
#include "../rig/rig.hpp"
#include "pool/backing.hpp"

#include <map>
#include <random>

using namespace berth::core;

namespace {

address take(address_heap& heap, std::size_t bytes) {
  return heap.take(bytes, [](extent free, region& /*home*/) { return free.start; }).start;
}

std::vector<extent> free_extents(address_heap const& heap) {
  std::vector<extent> places;
  heap.validate(places);
  return places;
}

}  // namespace

TEST_CASE("address_heap: the smallest hole that fits is taken, and the lowest of equals") {
  address_heap heap;
  region home;
  for (extent const each : {extent{9 * MiB, 64 * KiB}, {MiB, 68 * KiB}, {5 * MiB, 64 * KiB}, {7 * MiB, 60 * KiB}})
    heap.give(each, home);
  CHECK(take(heap, 62 * KiB) == 5 * MiB);
  CHECK(take(heap, 64 * KiB) == 9 * MiB);
  CHECK(take(heap, 64 * KiB) == MiB);
  CHECK(take(heap, 64 * KiB) == 0);
}

TEST_CASE("address_heap: neighbours join within a region, and never across two") {
  address_heap heap;
  region first;
  region second;
  heap.give({MiB, MiB}, first);
  heap.give({3 * MiB, MiB}, first);
  heap.give({4 * MiB, MiB}, second);
  heap.give({2 * MiB, MiB}, first);
  CHECK(free_extents(heap).size() == 2);
  CHECK(take(heap, 4 * MiB) == 0);
  CHECK_FALSE(heap.take_at({MiB, MiB}, second));
  CHECK(heap.take_at({MiB, 3 * MiB}, first));
}

TEST_CASE("address_heap: the caller may refuse a hole, or choose a place within it") {
  address_heap heap;
  region home;
  heap.give({MiB, MiB}, home);
  heap.give({4 * MiB, 4 * MiB}, home);
  auto const past_five = [](extent free, region& /*home*/) { return free.contains(5 * MiB) ? 5 * MiB : 0; };
  CHECK(heap.take(MiB, past_five).start == 5 * MiB);
  CHECK(free_extents(heap).size() == 3);
}

TEST_CASE("address_heap: under random use no two blocks overlap, and all joins up again") {
  address_heap heap;
  region home;
  heap.give({GiB, GiB}, home);
  std::mt19937 random{1};
  std::map<address, std::size_t> live;
  for (int step = 0; step < 30'000; ++step) {
    if (live.size() < 2000 || random() % 2 == 0) {
      std::size_t const bytes = granule * (1 + random() % 200);
      auto const [place, is_new] = live.emplace(take(heap, bytes), bytes);
      REQUIRE((is_new && place->first != 0));
      REQUIRE((place == live.begin() || std::prev(place)->first + std::prev(place)->second <= place->first));
      REQUIRE((std::next(place) == live.end() || place->first + bytes <= std::next(place)->first));
    } else {
      auto const leaving = live.extract(std::prev(live.upper_bound(live.begin()->first + random() % (100 * MiB))));
      heap.give({leaving.key(), leaving.mapped()}, home);
    }
  }
  CHECK(free_extents(heap).size() > 1);
  for (auto const& [start, bytes] : live) heap.give({start, bytes}, home);
  CHECK(take(heap, GiB) == GiB);
}

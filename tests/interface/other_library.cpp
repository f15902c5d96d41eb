// A shared library whose own copy of berth is hidden from the program that loads it.

#include <berth/pinned_vector.hpp>

extern "C" [[gnu::visibility("default")]] void grow_and_drop(berth::pinned_vector<int>* given,
                                                             berth::pinned_vector<int>* made) {
  *made = *given;
  *given = berth::pinned_vector<int>{};
}

#include "../rig/rig.hpp"
#include "targets.hpp"

#include <filesystem>
#include <fstream>
#include <iterator>

TEST_CASE("each parser accepts the corpus files named valid, and clearly rejects the others") {
  for (fuzz::target const& target : fuzz::targets) {
    for (auto const& entry :
         std::filesystem::directory_iterator{std::filesystem::path{CORPUS_DIRECTORY} / target.name}) {
      INFO(entry.path());
      std::ifstream file{entry.path(), std::ios::binary};
      std::string const input{std::istreambuf_iterator<char>{file}, {}};
      CHECK(target.parse(input) == entry.path().filename().string().starts_with("valid"));
    }
  }
}

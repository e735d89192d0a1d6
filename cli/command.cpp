#include "cli/command.hpp"

#include <algorithm>

namespace rdmashim::cli {

Result<std::size_t> choose(std::string_view kind, std::string_view word,
                           const std::vector<std::string_view>& valid) {
  const auto found = std::ranges::find(valid, lower_case(word));
  if (found == valid.end()) return fail(unknown_name(kind, word, valid));
  return static_cast<std::size_t>(found - valid.begin());
}

}  // namespace rdmashim::cli

// Where results go: standard output, or a file that readers never see half-written.
#pragma once

#include <string>

#include "compat/error.hpp"

namespace rdmashim::cli {

struct Destination {
  std::string path;  // standard output, when empty or "-"

  bool is_terminal() const;
  // On a terminal, or with CLICOLOR_FORCE; never with NO_COLOR.
  bool wants_colour() const;
  std::size_t width() const;

  Result<> write(std::string_view content) const;
};

}  // namespace rdmashim::cli

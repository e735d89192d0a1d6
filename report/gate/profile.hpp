// Requirements from a TOML profile.
#pragma once

#include "report/gate/requirements.hpp"

namespace rdmashim {

// `profile` is the name of a file in profiles/, which are built in, or a path. An error gives the file, the
// line and the column.
Result<> add_profile(Requirements& requirements, const std::string& profile);

}  // namespace rdmashim

// Lays out what the kernel shows of a host in sysfs.
#pragma once

#include <filesystem>
#include <string>

#include "tests/fakes/world.hpp"

namespace rdmashim::fake {

void build_sysfs(const World& world, const std::filesystem::path& root);

// Writes a one-line file, and the folders above it.
void write_line(const std::filesystem::path& path, const std::string& line);

}  // namespace rdmashim::fake

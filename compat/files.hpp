// Reading the small text files and folders of /sys and /proc.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim {

// The whole file, without its final newline.
Native<std::string> read_file(const std::string& path);

// The number that the file starts with.
std::optional<std::uint64_t> read_number(const std::string& path);

// Entries in natural order: mlx5_2 before mlx5_10.
Native<std::vector<std::string>> list_folder(const std::string& path);

bool exists(const std::string& path);

// The path with every link resolved; empty when it leads nowhere.
std::string real_path(const std::string& path);

std::string_view base_name(std::string_view path);

}  // namespace rdmashim

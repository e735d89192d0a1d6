// Reading the small text files and folders of /sys and /proc.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim {

// Reads the whole file, without its final newline.
Native<std::string> read_file(const std::string& path);

// Reads the number at the start of the file.
std::optional<std::uint64_t> read_number(const std::string& path);

// Lists a directory in natural order: mlx5_2 before mlx5_10.
Native<std::vector<std::string>> list_folder(const std::string& path);

bool exists(const std::string& path);

// Resolves every symlink. Empty if the path does not exist.
std::string real_path(const std::string& path);

std::string_view base_name(std::string_view path);

}  // namespace rdmashim

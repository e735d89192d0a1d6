#include "compat/files.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "compat/handles.hpp"

namespace rdmashim {

Native<std::string> read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return tl::unexpected(refused_by_system("open", Makes::descriptor));
  std::string content;
  std::array<char, 4096> block;
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()))) {
    if (got < 0) return tl::unexpected(refused_by_system("read"));
    content.append(block.data(), static_cast<std::size_t>(got));
  }
  if (content.ends_with('\n')) content.pop_back();
  return content;
}

std::optional<std::uint64_t> read_number(const std::string& path) {
  return leading_number(read_file(path).value_or(""));
}

Native<std::vector<std::string>> list_folder(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return tl::unexpected(refused_by_system("opendir"));
  std::vector<std::string> names;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string_view entry_name = entry->d_name;
    if (entry_name != "." && entry_name != "..") names.emplace_back(entry_name);
  }
  std::sort(names.begin(), names.end(), [](const std::string& left, const std::string& right) {
    return strverscmp(left.c_str(), right.c_str()) < 0;
  });
  return names;
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved;
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace rdmashim

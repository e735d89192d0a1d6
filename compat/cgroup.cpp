#include "compat/cgroup.hpp"

#include <algorithm>

#include "compat/files.hpp"
#include "compat/sysfs.hpp"

namespace rdmashim {

std::vector<std::string> cgroup_folders(std::string_view controller) {
  const std::string membership = read_file("/proc/self/cgroup").value_or("");
  std::string root = sysfs_root() + "/fs/cgroup";
  std::string_view path;
  // Each line is "id:controllers:path". Version 2 has one, with no controllers; a line of version 1 goes
  // first.
  for (const std::string_view line : split(membership, "\n")) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view names = line.substr(first + 1, second - first - 1);
    const auto controllers = split(names, ",");
    const bool version1 = std::ranges::find(controllers, controller) != controllers.end();
    if (version1 || names.empty()) path = line.substr(second + 1);
    if (!version1) continue;
    root += text("/{}", names);
    break;
  }
  std::vector<std::string> folders;
  for (; path.size() > 1 && path.starts_with('/'); path = path.substr(0, path.rfind('/'))) {
    folders.push_back(root + std::string(path));
  }
  folders.push_back(root);
  return folders;
}

std::optional<std::uint64_t> parse_rdma_count(std::string_view file, std::string_view device,
                                              std::string_view resource) {
  for (const std::string_view line : split(file, "\n")) {
    const auto words = split(line, " =");
    if (words.empty() || words.front() != device) continue;
    const auto key = std::find(words.begin() + 1, words.end(), resource);
    if (words.end() - key >= 2) return leading_number(key[1]);
  }
  return std::nullopt;
}

std::optional<RdmaQuota> exhausted_rdma_quota(std::string_view device, std::string_view resource) {
  for (const std::string& folder : cgroup_folders("rdma")) {
    const auto most = parse_rdma_count(read_file(folder + "/rdma.max").value_or(""), device, resource);
    if (!most) continue;
    const auto used = parse_rdma_count(read_file(folder + "/rdma.current").value_or(""), device, resource);
    if (used.value_or(0) >= *most) return RdmaQuota{folder, resource, *most, used.value_or(0)};
  }
  return std::nullopt;
}

std::optional<std::uint64_t> cgroup_memory_limit() {
  std::optional<std::uint64_t> least;
  for (const std::string& folder : cgroup_folders("memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (const auto limit = read_number(folder + file)) least = std::min(*limit, least.value_or(UINT64_MAX));
    }
  }
  return least;
}

}  // namespace rdmashim

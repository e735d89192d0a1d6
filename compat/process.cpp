#include "compat/process.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "compat/files.hpp"
#include "compat/handles.hpp"

namespace rdmashim {
namespace {

std::optional<std::uint64_t> finite(rlim_t limit) {
  return limit == RLIM_INFINITY ? std::nullopt : std::optional<std::uint64_t>(limit);
}

bool has_capability(unsigned capability) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets.at(CAP_TO_INDEX(capability)).effective & CAP_TO_MASK(capability)) != 0;
}

bool in_initial_user_namespace() {
  constexpr ino_t kInitial = 0xEFFFFFFD;  // PROC_USER_INIT_INO, fixed since 3.8
  struct stat status {};
  return stat("/proc/self/ns/user", &status) != 0 || status.st_ino == kInitial;
}

}  // namespace

Memlock read_memlock() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const bool capable = has_capability(CAP_IPC_LOCK);
  return {finite(limit.rlim_cur), finite(limit.rlim_max), capable, capable && in_initial_user_namespace()};
}

std::uint64_t pinned_bytes() {
  const std::string status = read_file("/proc/self/status").value_or("");
  for (const std::string_view line : split(status, "\n")) {
    const auto words = split(line, " \t");
    if (words.size() > 1 && words[0] == "VmPin:") return leading_number(words[1]).value_or(0) * 1024;
  }
  return 0;
}

std::uint64_t physical_memory() { return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_size(); }

}  // namespace rdmashim

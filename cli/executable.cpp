#include "cli/executable.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "compat/files.hpp"
#include "compat/handles.hpp"

namespace rdmashim::cli {
namespace {

std::string find_in_path(const std::string& program) {
  if (program.find('/') != std::string::npos) return program;
  const char* search_path = std::getenv("PATH");
  for (const std::string_view folder : split(search_path != nullptr ? search_path : "/bin:/usr/bin", ":")) {
    std::string candidate = text("{}/{}", folder, program);
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return "";
}

// The loader ignores LD_PRELOAD when a program gains privilege.
std::optional<std::string_view> gains_privilege(const std::string& path) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(path.c_str(), &file) != 0 ||
      (statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0))
    return std::nullopt;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)
    return "has file capabilities";
  return std::nullopt;
}

// The loader itself has no interpreter either, and it does preload; its name is all that tells it apart.
bool is_static(const std::string& path, int fd, const Elf64_Ehdr& header) {
  for (unsigned i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    const auto at = static_cast<off_t>(header.e_phoff + i * std::uint64_t{header.e_phentsize});
    if (pread(fd, &segment, sizeof segment, at) != sizeof segment || segment.p_type == PT_INTERP)
      return false;
  }
  return !base_name(path).starts_with("ld-");
}

std::optional<std::string> examine(const std::string& path, int scripts_left) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 256> start{};
  const bool readable = file && read(file.get(), start.data(), start.size() - 1) > 0;
  if (const std::string_view line = start.data(); line.starts_with("#!")) {
    const auto words = split(line.substr(2), " \t\n");
    return words.empty() || scripts_left == 0 ? std::nullopt
                                              : examine(std::string(words.front()), scripts_left - 1);
  }
  if (const auto how = gains_privilege(path))
    return text("{} {}, and the loader preloads nothing into such a program", path, *how);
  Elf64_Ehdr header{};
  std::memcpy(&header, start.data(), sizeof header);
  if (!readable || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return path + " is a 32-bit program";
  return is_static(path, file.get(), header) ? std::optional(path + " is statically linked") : std::nullopt;
}

}  // namespace

std::optional<std::string> why_preload_fails(const std::string& program) {
  constexpr int kKernelsDepth = 4;
  return examine(find_in_path(program), kKernelsDepth);
}

}  // namespace rdmashim::cli

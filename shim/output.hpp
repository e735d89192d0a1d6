// Writing a line from inside someone else's program. It allocates nothing, takes no lock and needs only libc,
// so the interposer shares it and a signal handler may reach it.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <string_view>

namespace rdmashim {

// Tells standard error from a file or socket that only got descriptor 2 because it was free.
class StandardError {
 public:
  // A number for the file behind a descriptor; 0 if it is closed. The system calls are made bare, since the
  // interposer asks before any library that wraps them is ready.
  static std::uint64_t file_at(int fd) {
    struct stat status {};
    if (syscall(SYS_newfstatat, fd, "", &status, AT_EMPTY_PATH) != 0) return 0;
    return (status.st_dev + 1) * 0x9E3779B97F4A7C15 + status.st_ino;
  }

  // A descriptor that closes on exec was not inherited.
  void note_inherited() {
    if (syscall(SYS_fcntl, STDERR_FILENO, F_GETFD) == 0) files_[0] = file_at(STDERR_FILENO);
  }

  // The file that it replaced is kept too: this may be a child of vfork(), which shares its parent's memory.
  void note_redirected(std::uint64_t replaced) {
    files_[files_[0] == replaced ? 1 : 0] = file_at(STDERR_FILENO);
  }

  // No accident gives descriptors 1 and 2 the same file.
  bool is_at_descriptor_2() const {
    const std::uint64_t file = file_at(STDERR_FILENO);
    return file != 0 && (file == files_[0] || file == files_[1] || file == file_at(STDOUT_FILENO));
  }

 private:
  std::array<std::atomic<std::uint64_t>, 2> files_{};
};

// Only a part of such a line would be written.
inline bool exceeds_file_size_limit(int fd, std::size_t length) {
  rlimit limit{};
  struct stat status {};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && fstat(fd, &status) == 0 &&
         S_ISREG(status.st_mode) && static_cast<rlim_t>(status.st_size) + length > limit.rlim_cur;
}

// Writes the parts in one system call, so that the lines of several threads and processes do not mix. It does
// not wait for a reader, and raises neither SIGPIPE nor SIGXFSZ. Returns 0 or an errno.
template <class... Parts>
int write_line(int fd, Parts... parts) {
  const std::array pieces{
      iovec{const_cast<char*>(std::string_view(parts).data()), std::string_view(parts).size()}...};
  const std::size_t length = (std::string_view(parts).size() + ...);
  pollfd room{.fd = fd, .events = POLLOUT};
  if (poll(&room, 1, 0) == 0) return EAGAIN;
  if (exceeds_file_size_limit(fd, length)) return EFBIG;

  sigset_t signals;
  sigset_t mask;
  sigset_t pending;
  sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, &mask);
  sigpending(&pending);
  const ssize_t written = writev(fd, pieces.data(), pieces.size());
  const int code = written < 0 ? errno : static_cast<std::size_t>(written) < length ? ENOSPC : 0;
  const int raised = code == EPIPE ? SIGPIPE : SIGXFSZ;
  if ((code == EPIPE || code == EFBIG) && sigismember(&pending, raised) == 0) {
    const timespec at_once{};
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    sigtimedwait(&signals, nullptr, &at_once);
  }
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  return code;
}

}  // namespace rdmashim

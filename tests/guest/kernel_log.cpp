#include "tests/guest/kernel_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <system_error>

namespace rdmashim::test {

KernelLog::KernelLog() : fd_(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  if (fd_ < 0) throw std::system_error(errno, std::generic_category(), "/dev/kmsg");
  lseek(fd_, 0, SEEK_END);
}

KernelLog::~KernelLog() { close(fd_); }

std::vector<std::string> KernelLog::new_lines() const {
  std::vector<std::string> lines;
  std::array<char, 8192> buffer{};
  ssize_t size = 0;
  // Each read gives one record: "priority,sequence,time,flags;message\n", then optional key=value lines.
  while ((size = read(fd_, buffer.data(), buffer.size())) > 0) {
    std::string_view record(buffer.data(), static_cast<std::size_t>(size));
    record.remove_prefix(record.find(';') + 1);
    lines.emplace_back(record.substr(0, record.find('\n')));
  }
  if (errno != EAGAIN) throw std::system_error(errno, std::generic_category(), "reading /dev/kmsg");
  return lines;
}

}  // namespace rdmashim::test

// What the kernel logs from a point in time on.
#pragma once

#include <string>
#include <vector>

namespace rdmashim::test {

class KernelLog {
 public:
  KernelLog();  // starts at the present end of the log
  ~KernelLog();
  KernelLog(const KernelLog&) = delete;
  KernelLog& operator=(const KernelLog&) = delete;

  // The messages, of every priority, since construction or the previous call.
  std::vector<std::string> new_lines() const;

 private:
  int fd_;
};

}  // namespace rdmashim::test

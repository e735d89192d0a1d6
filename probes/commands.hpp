// Probes which uverbs commands and ioctl methods the kernel has for a device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim {

class Session;

// The generations of ib_uverbs_write, told apart by how they refuse. Distributions backport them freely.
enum class Era : char {
  a = 'A',  // 3.10
  b = 'B',  // 4.1 to 4.4
  c = 'C',  // 4.6 to 4.16
  d = 'D',  // 4.18 to 4.20
  e = 'E',  // 5.0 onwards, and RHEL 7.9: a table per device, which answers with no context
};

// A uverbs descriptor on which the positive and the negative control both gave the expected errno.
struct WriteChannel {
  int fd;
  Era era;
};

struct IoctlChannel {
  int fd;
  std::optional<int> driver_id;  // empty when the kernel has no ioctl interface
};

Result<std::optional<int>> find_driver_id(Session& session);
Result<WriteChannel> open_write_channel(Session& session);
Result<IoctlChannel> open_ioctl_channel(Session& session);

// Lists the kernel's commands that the catalog lacks: "uverbs.ex.cmd58", "uverbs.ioctl.mr.method6".
std::vector<std::string> uncatalogued_commands(Session& session);

}  // namespace rdmashim

// Preloaded into `rdmashim probe`, which asks the umad nodes itself. Nothing under /dev/infiniband is real
// then.
#undef _FORTIFY_SOURCE
#include <rdma/ib_user_mad.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdarg>
#include <string_view>

#include "tests/mad/world.hpp"

namespace {

using namespace rdmashim::fake::mad;

ino_t node_inode = 0;

int fail(int error) {
  errno = error;
  return -1;
}

int open_node(std::string_view name) {
  const SharedWorld world = map_world();
  world->opened_issm |= name.starts_with("issm");
  if (!name.starts_with("umad")) return fail(ENOENT);
  if (world->open_errno != 0) return fail(world->open_errno);
  const int fd = memfd_create("umad", MFD_CLOEXEC);
  struct stat status {};
  fstat(fd, &status);
  node_inode = status.st_ino;
  return fd;
}

int node_ioctl(unsigned long request, const void* argument) {
  const SharedWorld world = map_world();
  if (request == IB_USER_MAD_ENABLE_PKEY) return 0;
  const bool newer = request == IB_USER_MAD_REGISTER_AGENT2 && world->kernel_has_register2;
  if (!newer && request != IB_USER_MAD_REGISTER_AGENT) return fail(ENOTTY);
  if (argument == nullptr) return fail(EFAULT);
  ++world->registrations;
  if (newer) return 0;
  const auto& agent = *static_cast<const ib_user_mad_reg_req*>(argument);
  world->claimed_requests |= (agent.method_mask[0] | agent.method_mask[1]) != 0;
  return agent.qpn == 0 && !world->has_qp0 ? fail(EPROTONOSUPPORT) : 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int open(const char* path, int flags, ...) {
  constexpr std::string_view kFolder = "/dev/infiniband/";
  if (std::string_view(path).starts_with(kFolder)) return open_node(path + kFolder.size());
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return openat(AT_FDCWD, path, flags, mode);
}

extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  struct stat status {};
  if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == node_inode)
    return node_ioctl(request, argument);
  return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

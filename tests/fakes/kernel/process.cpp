// A process's view of the fake host: the shared file, open nodes, credentials and faults.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::kernel {
namespace {

std::atomic<World*> current{};
std::recursive_mutex mutex;
// Indexed by descriptor and free of locks, because every write() and close() of the process looks here.
std::array<std::atomic<File*>, 4096> files{};

bool in_table(int fd) { return fd >= 0 && static_cast<std::size_t>(fd) < files.size(); }

ino_t inode_of(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

[[gnu::constructor]] void start() {
  // A child has another thread id, so it could not unlock a recursive mutex that it inherited.
  pthread_atfork(nullptr, nullptr, [] { new (&mutex) std::recursive_mutex; });
  const char* path = std::getenv(kWorldVariable);
  if (path == nullptr) return;
  const int fd = open(path, O_RDWR | O_CLOEXEC);
  void* mapped = mmap(nullptr, sizeof(World), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (mapped == MAP_FAILED) {
    std::perror(path);
    std::abort();
  }
  close(fd);
  current = static_cast<World*>(mapped);
}

[[noreturn]] void hang() {
  world().hung = getpid();
  for (;;) pause();
}

[[noreturn]] void crash() {
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(SIGSEGV, SIG_DFL);
  std::raise(SIGSEGV);
  std::abort();
}

bool fires(ArmedFault& armed, const Device& device, Verb verb) {
  const Fault& fault = armed.fault;
  if (fault.verb != verb) return false;
  if (!fault.device.view().empty() && fault.device.view() != device.name.view()) return false;
  return ++armed.seen == fault.nth || fault.nth == 0;
}

}  // namespace

void attach(World* host) {
  // Nodes left open belong to a host that is going away.
  for (std::atomic<File*>& slot : files) delete slot.exchange(nullptr);
  current = host;
}

bool attached() { return current != nullptr; }

World& world() { return *current; }

std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex); }

void violation(const std::string& what) {
  const auto index = static_cast<std::size_t>(world().violation_count++);
  if (index >= world().violations.size()) return;
  auto& text = world().violations[index];
  text.at(what.copy(text.data(), text.size() - 1)) = '\0';
}

int open_node(Adapter& device) {
  int error = account(device, Verb::open_node);
  if (device.node != Node::present) error = device.node == Node::missing ? ENOENT : EACCES;
  if (error != 0) {
    errno = error;
    return -1;
  }
  const int fd = memfd_create("uverbs", MFD_CLOEXEC);
  if (fd < 0) return -1;
  delete files.at(fd).exchange(new File{device, getpid(), geteuid(), inode_of(fd)});
  note_created(device, Object::descriptor);
  return fd;
}

File* file_of(int fd) {
  File* file = in_table(fd) ? files[fd].load() : nullptr;
  // The number may have been reused behind close()'s back, as by dup2().
  return file != nullptr && file->inode == inode_of(fd) ? file : nullptr;
}

void forget(int fd) {
  const File* file = in_table(fd) ? files[fd].exchange(nullptr) : nullptr;
  if (file != nullptr && file->opener == getpid()) note_destroyed(file->device, Object::descriptor);
  delete file;
}

int account(Adapter& device, Verb verb) {
  ++device.calls[verb];
  int error = 0;
  for (int i = 0; i < world().fault_count; ++i) {
    ArmedFault& armed = world().faults.at(i);
    if (!fires(armed, device, verb)) continue;
    if (armed.fault.effect == Effect::hang) hang();
    if (armed.fault.effect == Effect::crash) crash();
    error = armed.fault.error;
  }
  return error;
}

int check_credentials(const File& file) {
  if (file.opener == getpid() && file.opener_uid == geteuid()) return 0;
  violation("write() on a descriptor that was opened under other credentials");
  const bool unchecked = tree() == 401 || tree() == 402;
  return unchecked ? 0 : EACCES;
}

int enter(int fd, Verb verb, Op needs) {
  File* file = file_of(fd);
  if (file == nullptr) return EBADF;
  // From release 22 commands travel inside an ioctl where the kernel can, and an ioctl has no such rule.
  const bool by_write = tree() < 500 || release() < 22 || verb == Verb::post_send;
  if (const int error = by_write ? check_credentials(*file) : 0) return error;
  if (const int error = account(file->device, verb)) return error;
  if (driver_has(file->device, needs)) return 0;
  return world().kernel.era() <= Era::b ? ENOSYS : EOPNOTSUPP;
}

void note_created(Adapter& device, Object kind) {
  ++device.live[kind];
  ++device.created[kind];
}

void note_destroyed(Adapter& device, Object kind) { --device.live[kind]; }

std::vector<Name> interfaces() {
  std::vector<Name> names;
  for (const Device& device : world().devices) {
    for (const Port& port : device.ports) {
      for (const Gid& slot : port.gids) {
        const std::string_view name = slot.netdev.view();
        if (!name.empty() && !slot.foreign && std::ranges::count(names, name, &Name::view) == 0)
          names.push_back(slot.netdev);
      }
    }
  }
  return names;
}

unsigned interface_index(const Name& netdev) {
  const std::vector<Name> names = interfaces();
  return 1 + static_cast<unsigned>(std::ranges::find(names, netdev.view(), &Name::view) - names.begin());
}

bool driver_has(const Device& device, Op op) {
  const Offer& offer = device.driver.offer(op);
  return tree() >= offer.tree && tree() < offer.until;
}

bool copy_from_user(void* to, std::uintptr_t from, std::size_t size) {
  const iovec local{to, size};
  const iovec remote{reinterpret_cast<void*>(from), size};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
}

bool copy_to_user(std::uintptr_t to, const void* from, std::size_t size) {
  const iovec local{const_cast<void*>(from), size};
  const iovec remote{reinterpret_cast<void*>(to), size};
  return process_vm_writev(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
}

}  // namespace rdmashim::fake::kernel

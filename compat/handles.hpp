// RAII owners of file descriptors and memory mappings.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <utility>

#include "compat/error.hpp"

namespace rdmashim {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

struct Unmap {
  std::size_t length;
  void operator()(std::byte* start) const { munmap(start, length); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

inline std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

// Maps zeroed, writable memory. `sharing` is MAP_PRIVATE or MAP_SHARED.
inline Native<Mapping> map_memory(std::size_t length, int sharing = MAP_PRIVATE) {
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return tl::unexpected(refused_by_system("mmap"));
  return Mapping(static_cast<std::byte*>(start), Unmap{length});
}

}  // namespace rdmashim

#include "tests/guest/cell.hpp"

#include <sys/utsname.h>

#include <cstdlib>
#include <stdexcept>

namespace rdmashim::test {
namespace {

std::string setting(const std::string& name) {
  const std::string variable = "RDMASHIM_CELL_" + name;
  const char* value = std::getenv(variable.c_str());
  if (value == nullptr)
    throw std::runtime_error(variable + " is not set: run this program through ci/matrix");
  return value;
}

KernelSeries running_kernel() {
  utsname system{};
  uname(&system);
  const std::string release = system.release;
  return {std::stoi(release), std::stoi(release.substr(release.find('.') + 1))};
}

int rdma_core_release() {
  constexpr int kNewestIsAtLeast = 65;
  const std::string release = setting("RDMA_CORE");
  return release == "newest" ? kNewestIsAtLeast : std::stoi(release);
}

}  // namespace

const Cell& cell() {
  static const Cell here{running_kernel(),  rdma_core_release(), setting("DRIVER"),
                         setting("DEVICE"), setting("NETDEV"),   setting("ADDRESS")};
  return here;
}

}  // namespace rdmashim::test

// The report of what every host can do: an ordinary report with one device, which no host falls short of.
#pragma once

#include "probes/report.hpp"

namespace rdmashim {

class CommonReport {
 public:
  // `device` stands for the host. A host with none can do nothing.
  void add(const Report& report, const DeviceReport* device);

  // Empty when no host was added.
  std::optional<Report> done() &&;

 private:
  std::optional<Report> common_;
  std::vector<std::string> without_device_;
};

}  // namespace rdmashim

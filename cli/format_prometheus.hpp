// Formats a report for node_exporter's textfile collector.
#pragma once

#include "probes/report.hpp"

namespace rdmashim::cli {

std::string to_prometheus(const Report& report);

}  // namespace rdmashim::cli

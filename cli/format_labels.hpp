// Formats a report as scheduler labels. Labels belong to the node, so they describe only its most capable
// device: a job that selects two must find both on one device.
#pragma once

#include "probes/report.hpp"

namespace rdmashim::cli {

// A feature file of Node Feature Discovery.
std::string to_nfd(const Report& report);

// Slurm's features, one a line.
std::string to_slurm(const Report& report);

}  // namespace rdmashim::cli

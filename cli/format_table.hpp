// Formats a report as a table for the terminal.
#pragma once

#include "cli/page.hpp"
#include "probes/report.hpp"

namespace rdmashim::cli {

// With `all`, every feature gets a row. Without, features with the same answer share one.
std::string to_table(const Report& report, Page page, bool all);

std::string findings_to_text(const std::vector<Finding>& findings, Page page);

}  // namespace rdmashim::cli

// Reads many reports one at a time, so that memory does not grow with their number.
#pragma once

#include <functional>

#include "probes/report.hpp"

namespace rdmashim {

// Calls `take` with each report, or with its parse error. `path` is a file, a folder or "-". A folder is read
// recursively, skipping names with a leading dot. A file holds any number of reports, each starting on a new
// line, with or without pdsh's host prefix.
void read_reports(const std::string& path, const std::function<void(Result<Report>)>& take);

}  // namespace rdmashim

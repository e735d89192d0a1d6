// Many reports, one at a time, so that memory does not grow with their number.
#pragma once

#include <functional>

#include "probes/report.hpp"

namespace rdmashim {

// `path` is a file, a folder or "-". A folder stands for every file in and below it whose name has no leading
// dot. A file holds any number of reports, each starting on a line of its own, with or without pdsh's "host:
// ". `take` gets each report, or why it is none.
void read_reports(const std::string& path, const std::function<void(Result<Report>)>& take);

}  // namespace rdmashim

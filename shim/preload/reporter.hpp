// Under the preload, the one place where a process's failures are told, whichever interface met them: each
// distinct one once, and the repeats in a summary at exit.
#pragma once

#include "compat/error.hpp"

namespace rdmashim::preload {

// `fallback` is empty for a call that failed.
void report(const Error& error, std::string_view fallback = "");

// For the hooks on the data path. A program that links librdmashim passes through them too, and then meets
// the same failure again; from the first one on, only they count it.
void report_from_data_path(const Error& error);

}  // namespace rdmashim::preload

// Under the preload, the one place where a process's failures are told, whichever interface met them: each
// distinct one once, and the repeats in a summary at exit.
#pragma once

#include <atomic>

#include "compat/error.hpp"

namespace rdmashim::preload {

// It lasts as long as the process, and is 0 again in a forked child.
using Repeats = std::atomic<std::uint64_t>;

// Reads the settings, which a report would otherwise do when the program may have changed its folder.
void start_reporting();

// Registers a fork handler.
void forget_repeats_in_children();

// `fallback` is empty for a call that failed.
void report(const Error& error, std::string_view fallback = "");

// For the hooks on the data path. A program that links librdmashim passes through them too, and then meets
// the same failure again; from the first one on, only they count it. Returns the failure's count, if it has
// one.
Repeats* report_from_data_path(const Error& error);

}  // namespace rdmashim::preload

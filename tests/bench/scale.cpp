// bench_scale all|verbs DEVICES OBJECTS THREADS MAPPINGS [CALL_TO_LEAVE_OUT]
// Times each call beside that many open devices, live QPs and regions, threads making the same call, and
// mappings. `verbs` leaves the library out, for a run under the preload. Prints "CALL WAY NANOSECONDS".
#include <sys/mman.h>
#include <valgrind/callgrind.h>

#include <barrier>
#include <cstdio>
#include <deque>
#include <thread>

#include "tests/bench/measure.hpp"
#include "tests/bench/scale_calls.hpp"

namespace rdmashim::bench {
namespace {

// Neighbours differ in their protection, so that the kernel cannot merge them.
void add_mappings(std::size_t count) {
  auto* pages =
      static_cast<char*>(mmap(nullptr, (count + 1) * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(pages != MAP_FAILED, "mapping");
  for (std::size_t page = 1; page < count; page += 2)
    require(mprotect(pages + page * kPage, kPage, PROT_READ) == 0, "splitting");
}

// They last until the process ends. The library's QPs are emulated, since it keeps nothing for a native one.
void add_objects(const Site& site, int count, bool with_library) {
  for (int made = 0; made < count; ++made) {
    ibv_qp_init_attr_ex attr = site.request();
    attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
    ibv_qp* qp = nullptr;
    rdmashim_sq sq;
    require(with_library ? rdmashim_create_qp_ex(site.device.get(), &attr, &qp, &sq) == RDMASHIM_OK
                         : ibv_create_qp_ex(site.context, &attr) != nullptr,
            "creating a QP");
    require(ibv_reg_mr(site.pd.get(), site.page, kPage, 0) != nullptr, "registering");
  }
}

// Nanoseconds for each call, over all the threads.
double time_round(const std::string& label, Way* way, std::deque<Site>& sites, int repeats) {
  const auto work = [&](Site& site) {
    for (int left = repeats; left > 0; --left) require(way(site), label.c_str());
  };
  if (sites.size() == 1) return measure(label, [&] { return work(sites.front()), true; }) / repeats;
  std::barrier together(static_cast<std::ptrdiff_t>(sites.size()) + 1);
  std::vector<std::jthread> threads;
  threads.reserve(sites.size());
  for (Site& site : sites) threads.emplace_back([&, own = &site] { together.arrive_and_wait(), work(*own); });
  return measure(label, [&] { return together.arrive_and_wait(), threads.clear(), true; }) / repeats /
         static_cast<double>(sites.size());
}

// The ways take turns, in rounds of about 20 ms.
void compare(const Call& call, std::deque<Site>& sites, bool with_library) {
  const bool counting = RUNNING_ON_VALGRIND != 0;
  const std::array<std::pair<const char*, Way*>, 3> ways{{{"verbs", call.verbs},
                                                          {"c", with_library ? call.c : nullptr},
                                                          {"c++", with_library ? call.cxx : nullptr}}};
  std::array<Samples, ways.size()> times;
  std::array<int, ways.size()> repeats{1, 1, 1};
  for (int round = -2; round < (counting ? 1 : 9); ++round) {
    for (std::size_t i = 0; i < ways.size(); ++i) {
      if (ways[i].second == nullptr) continue;
      const double time =
          time_round(std::string(call.name) + " " + ways[i].first, ways[i].second, sites, repeats[i]);
      if (round >= 0) times[i].push_back(time);
      if (!counting)
        repeats[i] = std::max(1, static_cast<int>(2e7 / time / static_cast<double>(sites.size())));
    }
  }
  for (std::size_t i = 0; i < ways.size(); ++i) {
    if (!times[i].empty()) std::printf("%s %s %.0f\n", call.name, ways[i].first, median(times[i]));
  }
}

void run(bool with_library, int devices, int objects, int threads, int mappings, std::string_view left_out) {
  const std::vector<rdmashim_device_name> names = Device::list().value();
  std::vector<Device> opened;
  opened.reserve(devices);
  for (int i = 0; i < devices; ++i)
    opened.push_back(Device::open(names.at(i).name, {.without = "qp.wr_api"}).value());
  std::deque<Site> sites;
  for (int i = 0; i < threads; ++i) sites.emplace_back(opened.back());
  add_objects(sites.front(), objects, with_library);
  add_mappings(mappings);
  CALLGRIND_START_INSTRUMENTATION;
  for (const Call& call : calls()) {
    if (call.name != left_out) compare(call, sites, with_library);
  }
  std::fflush(stdout);
  _exit(0);  // The kernel frees the objects faster.
}

}  // namespace
}  // namespace rdmashim::bench

int main(int argc, char** argv) try {
  using namespace rdmashim::bench;
  require(argc == 6 || argc == 7, "reading the arguments");
  run(std::string_view(argv[1]) == "all", std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]),
      std::stoi(argv[5]), argc == 7 ? argv[6] : "");
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}

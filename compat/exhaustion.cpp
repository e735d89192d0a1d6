#include "compat/exhaustion.hpp"

#include <sys/resource.h>

#include <cerrno>

#include "compat/cgroup.hpp"

namespace rdmashim {

Error explain_exhaustion(const Refusal& refusal, std::string_view device) {
  if (refusal.code == EMFILE) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    return Error("too_many_files", text("all {} of the process's descriptors are in use", files.rlim_cur))
        .from(refusal)
        .in("RLIMIT_NOFILE", {}, files.rlim_cur);
  }
  // The kernel says EAGAIN, but some providers lose the code of a failed open.
  const bool opening = refusal.makes == Makes::context;
  if (refusal.code != EAGAIN && !opening) return refusal;
  const auto quota = exhausted_rdma_quota(device, opening ? "hca_handle" : "hca_object");
  if (!quota) return refusal;
  return Error("rdma_cgroup_limit",
               text("the cgroup {} allows {} {} on this device, and {} are in use", quota->folder,
                    quota->most, opening ? "contexts" : "objects", quota->used))
      .from(refusal)
      .in(quota->resource, quota->used + 1, quota->most)
      .fix(text("`echo {} > {}`", shell_word(text("{} {}=max", device, quota->resource)),
                shell_word(quota->folder + "/rdma.max")));
}

}  // namespace rdmashim

#include "shim/preload/contexts.hpp"

#include <pthread.h>

#include <cstring>

#include "compat/files.hpp"
#include "shim/preload/data_path.hpp"
#include "shim/preload/reporter.hpp"
#include "shim/preload/slots.hpp"

namespace rdmashim::preload {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<const ibv_context*, std::unique_ptr<Attached>> contexts;
};

// Never destroyed: other libraries' destructors close their devices during exit.
Registry& registry() {
  static Registry* const instance = [] {
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

bool control_only() {
  const char* setting = secure_getenv("RDMASHIM_CONTROL_ONLY");
  return setting != nullptr && std::string_view(setting) == "1";
}

Result<std::unique_ptr<Attached>> create(ibv_context* context) {
  RDMASHIM_TRY(log, Log::open({}));
  RDMASHIM_TRY(policy, Policy::read({}, Interface::preload));
  // A provider that is only a plug-in has no calls of its own. One that is a library, like libmlx5, has.
  Dl_info provider{};
  dladdr(reinterpret_cast<void*>(context->ops.post_send), &provider);
  if (provider.dli_fname == nullptr ||
      base_name(real_path(provider.dli_fname)).find("-rdmav") == std::string_view::npos)
    policy.refuse_stand_ins();
  return std::make_unique<Attached>(context, policy, log);
}

}  // namespace

Attached::Attached(ibv_context* context, const Policy& policy, const Log& log)
    : device(context, nullptr, policy, log, std::nullopt), watches_data_path(!control_only()) {
  const verbs_context* extended = verbs_get_ctx(context);
  const std::size_t size = extended != nullptr ? std::min(extended->sz, sizeof original) : sizeof *context;
  // verbs_context grows downwards from the context at its end.
  std::memcpy(reinterpret_cast<char*>(&original + 1) - size, reinterpret_cast<char*>(context + 1) - size,
              size);
}

void attach(ibv_context* context) {
  auto made = create(context);
  if (!made) {
    made.error().message += "; going on without the shim";
    return report(made.error());
  }
  Attached& record = **made;
  {
    const std::scoped_lock lock(registry().mutex);
    registry().contexts.insert_or_assign(context, std::move(*made));
  }
  hook_control_slots(record);
  if (record.watches_data_path) hook_data_path(*context);
}

void detach(ibv_context* context) {
  std::unique_lock lock(registry().mutex);
  const auto node = registry().contexts.extract(context);
  lock.unlock();
  if (!node.empty()) unhook_control_slots(*node.mapped());
}

void note_qp(Attached& record, ibv_qp* qp) {
  const std::scoped_lock lock(record.mutex);
  record.qps.insert_or_assign(qp->qp_num, KnownQp{qp});
}

void forget_qp(const ibv_qp& qp) {
  Attached* record = attached(qp.context);
  if (record == nullptr) return;
  const std::scoped_lock lock(record->mutex);
  record->qps.erase(qp.qp_num);
}

Attached* attached(const ibv_context* context) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().contexts.find(context);
  return found == registry().contexts.end() ? nullptr : found->second.get();
}

}  // namespace rdmashim::preload

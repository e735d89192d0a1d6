#include "shim/preload/contexts.hpp"

#include <pthread.h>

#include <cstring>

#include "compat/files.hpp"
#include "shim/preload/data_path.hpp"
#include "shim/preload/reporter.hpp"
#include "shim/preload/slots.hpp"

namespace rdmashim::preload {
namespace {

// Every hook looks its context up, from any thread, so that takes no lock: a node is never freed, only used
// again.
struct Registry {
  struct Node {
    std::atomic<const ibv_context*> context;
    std::unique_ptr<Attached> record;
    Node* next;
  };

  std::atomic<Node*>& bucket_of(const ibv_context* context) {
    return buckets[reinterpret_cast<std::uintptr_t>(context) % buckets.size()];
  }

  // In the bucket of `context`.
  Node* find(const ibv_context* context, const ibv_context* held) {
    Node* node = bucket_of(context).load(std::memory_order_acquire);
    while (node != nullptr && node->context.load(std::memory_order_acquire) != held) node = node->next;
    return node;
  }

  std::mutex mutex;  // for changes
  std::array<std::atomic<Node*>, 251> buckets{};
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

// A provider that is only a plug-in has no calls of its own. One that is a library, like libmlx5, has.
bool is_only_a_plug_in(const ibv_context& context) {
  // Providers are never unloaded, and most processes have one.
  thread_local constinit std::pair<void*, bool> last;
  auto* function = reinterpret_cast<void*>(context.ops.post_send);
  if (function == last.first) return last.second;
  Dl_info provider{};
  dladdr(function, &provider);
  last = {function, provider.dli_fname != nullptr &&
                        base_name(real_path(provider.dli_fname)).find("-rdmav") != std::string_view::npos};
  return last.second;
}

Result<std::unique_ptr<Attached>> create(ibv_context* context) {
  RDMASHIM_TRY(log, Log::open({}));
  RDMASHIM_TRY(policy, Policy::read({}, Interface::preload));
  if (!is_only_a_plug_in(*context)) policy.refuse_stand_ins();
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
    // A context can be closed behind the preload's back, and its address be given out again.
    Registry::Node* node = registry().find(context, context);
    if (node == nullptr) node = registry().find(context, nullptr);
    if (node == nullptr)
      registry().bucket_of(context) = node = new Registry::Node{.next = registry().bucket_of(context)};
    node->record = std::move(*made);
    node->context = context;
  }
  hook_control_slots(record);
  if (record.watches_data_path) hook_data_path(*context);
}

void detach(ibv_context* context) {
  std::unique_lock lock(registry().mutex);
  Registry::Node* node = context != nullptr ? registry().find(context, context) : nullptr;
  if (node == nullptr) return;
  node->context = nullptr;
  const std::unique_ptr<Attached> record = std::move(node->record);
  lock.unlock();
  unhook_control_slots(*record);
}

void note_qp(Attached& record, ibv_qp* qp) {
  const std::scoped_lock lock(record.mutex);
  ++qps_made;
  record.qps.insert_or_assign(qp->qp_num, KnownQp{qp});
}

void forget_qp(const ibv_qp& qp) {
  Attached* record = attached(qp.context);
  if (record == nullptr) return;
  const std::scoped_lock lock(record->mutex);
  record->qps.erase(qp.qp_num);
}

Attached* attached(const ibv_context* context) {
  const Registry::Node* node = context != nullptr ? registry().find(context, context) : nullptr;
  return node != nullptr ? node->record.get() : nullptr;
}

}  // namespace rdmashim::preload

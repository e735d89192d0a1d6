// Ownership of verbs objects in C++. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <unistd.h>

#include <initializer_list>
#include <map>
#include <mutex>
#include <rdmashim/expected.hpp>
#include <unordered_map>
#include <vector>

namespace rdmashim {
inline namespace v2 {

using DeviceHandle = std::shared_ptr<rdmashim_device>;

// The objects that an object was created from, as the verbs name them. Null pointers, and objects that have
// no Owner, are ignored.
using Parents = std::initializer_list<const void*>;

namespace detail {

class Lifetime;

// Finds an owned object from its address, since the verbs' structures name a parent by a plain pointer.
struct Registry {
  // Never freed, so that an Owner with static storage can outlive every other static. A child of fork() gets
  // a new one, since it may have inherited the lock from another thread.
  static Registry* instance() {
    static std::atomic<Registry*> current{nullptr};
    Registry* known = current;
    if (known != nullptr && known->process == getpid()) return known;
    auto made = std::make_unique<Registry>();
    return current.compare_exchange_strong(known, made.get()) ? made.release() : known;
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::unordered_map<const void*, std::weak_ptr<Lifetime>> objects;
};

// A device, and the registry of the module that opened it. A plug-in may have its own Registry::instance().
struct DeviceRef : DeviceHandle {
  DeviceRef() = default;
  DeviceRef(DeviceHandle device) : DeviceHandle(std::move(device)), registry(Registry::instance()) {}
  template <class Close>
  DeviceRef(rdmashim_device* device, Close close) : DeviceRef(DeviceHandle(device, std::move(close))) {}

  Registry* registry = nullptr;
};

using Holds = std::vector<std::shared_ptr<Lifetime>>;

// Takes a reference to each of the objects that has an Owner.
inline Holds hold(const DeviceRef& device, Parents parents) {
  Holds holds;
  holds.reserve(parents.size());
  const std::scoped_lock lock(device.registry->mutex);
  for (const void* parent : parents) {
    const auto found = device.registry->objects.find(parent);
    if (found == device.registry->objects.end()) continue;
    if (auto alive = found->second.lock()) holds.push_back(std::move(alive));
  }
  return holds;
}

// Destroys one verbs object when its Owner and all of its children have gone.
class Lifetime : public std::enable_shared_from_this<Lifetime> {
 public:
  using Destroy = rdmashim_status (*)(rdmashim_device*, void*);

  Lifetime(DeviceRef device, Destroy destroy) : device_(std::move(device)), destroy_(destroy) {}
  Lifetime(const Lifetime&) = delete;
  Lifetime& operator=(const Lifetime&) = delete;
  ~Lifetime() {
    void* const object = disown();
    if (object == nullptr) return;
    for (const auto& step : undo_) step.second();
    if (destroy_now(object) == RDMASHIM_OK || parents_.empty()) return;
    // A dependency that a WR made, such as an MW bound to an MR. It ends before the parent does.
    if (!rdmashim_error_is(rdmashim_last_error(), RDMASHIM_REASON_OBJECT_IN_USE)) return;
    const std::scoped_lock lock(device_.registry->mutex);
    parents_.front()->busy_children_.push_back({device_, destroy_, object});
  }

  void own(void* object) {
    const std::scoped_lock lock(device_.registry->mutex);
    device_.registry->objects[object] = weak_from_this();
    object_ = object;
  }

  // It must precede destruction, after which another thread may be given the same address.
  void* disown() {
    const std::scoped_lock lock(device_.registry->mutex);
    device_.registry->objects.erase(object_);
    return std::exchange(object_, nullptr);
  }

  void set_parents(Parents parents) { parents_ = hold(device_, parents); }

  // Sets a step that the destructor runs first, or removes it if `step` is empty.
  void set_undo(const std::string& key, std::function<void()> step) {
    const std::scoped_lock lock(device_.registry->mutex);
    undo_.erase(key);
    if (step) undo_.emplace(key, std::move(step));
  }

  rdmashim_status destroy_now(void* object) {
    std::vector<BusyChild> children;
    std::unique_lock lock(device_.registry->mutex);
    children.swap(busy_children_);
    for (BusyChild& child : children) {
      lock.unlock();
      const bool gone = child.destroy(child.device.get(), child.object) == RDMASHIM_OK;
      lock.lock();
      if (!gone) busy_children_.push_back(std::move(child));
    }
    lock.unlock();
    return destroy_(device_.get(), object);
  }

 private:
  struct BusyChild {
    DeviceHandle device;
    Destroy destroy;
    void* object;
  };

  DeviceRef device_;
  Destroy destroy_;
  void* object_ = nullptr;
  Holds parents_;
  std::vector<BusyChild> busy_children_;
  std::map<std::string, std::function<void()>> undo_;
};

}  // namespace detail

// A move-only owner of a verbs object. It keeps the device open and the object's parents alive, so owners may
// be destroyed in any order: an object is destroyed when its owner and its last child have gone.
template <class Object, rdmashim_status (*kDestroy)(rdmashim_device*, Object*)>
class Owner {
 public:
  Owner() = default;
  // Takes ownership of `object`. The first argument is a DeviceHandle, such as Device::handle().
  Owner(detail::DeviceRef device, Object* object, Parents parents = {})
      : device_(std::move(device)), object_(object) {
    if (object == nullptr) return;
    const auto destroy_object = [this](Object* made) { kDestroy(device_.get(), made); };
    std::unique_ptr<Object, decltype(destroy_object)> if_out_of_memory(object, destroy_object);
    lifetime_ = std::make_shared<detail::Lifetime>(
        device_, [](rdmashim_device* of, void* made) { return kDestroy(of, static_cast<Object*>(made)); });
    lifetime_->set_parents(parents);
    lifetime_->own(object);
    object_ = if_out_of_memory.release();
  }
  Owner(Owner&& other) noexcept
      : device_(std::move(other.device_)),
        object_(std::exchange(other.object_, nullptr)),
        lifetime_(std::move(other.lifetime_)) {}
  Owner& operator=(Owner&& other) noexcept {
    Owner taken(std::move(other));
    std::swap(device_, taken.device_);
    std::swap(object_, taken.object_);
    std::swap(lifetime_, taken.lifetime_);
    return *this;
  }

  // Return the provider's object, which still belongs to this owner, or null for an empty owner.
  Object* get() const { return object_; }
  Object* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

  // Gives up ownership, and returns the object for the caller to destroy. Its parents stay alive only until
  // this owner goes.
  Object* release() {
    if (lifetime_) lifetime_->disown();
    return std::exchange(object_, nullptr);
  }

  // Destroys the object now, and reports a failure, which the destructor can only log. It fails with
  // object_in_use while the object has children, and the owner then keeps it.
  Expected<> destroy() {
    if (object_ == nullptr) return {};
    const rdmashim_status status = lifetime_->destroy_now(lifetime_->disown());
    if (status != RDMASHIM_OK) {
      lifetime_->own(object_);
      return Expected<>(status);
    }
    object_ = nullptr;
    lifetime_.reset();
    return {};
  }

 protected:
  rdmashim_device* device() const { return device_.get(); }

  detail::DeviceRef device_;
  Object* object_ = nullptr;
  std::shared_ptr<detail::Lifetime> lifetime_;
};

namespace detail {

// Makes a C call whose first argument is the device and whose last is the new object, and returns its owner.
template <class Made, class Call, class... Args>
Expected<Made> make(const DeviceRef& device, Parents parents, Call call, Args... args) {
  decltype(std::declval<Made>().get()) object = nullptr;
  return {call(device.get(), args..., &object), [&] { return Made(device, object, parents); }};
}

}  // namespace detail
}  // namespace v2
}  // namespace rdmashim

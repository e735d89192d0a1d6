// Results of the C++ interface. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <rdmashim/rdmashim.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

// Gives a function another symbol under -fno-exceptions, so that one program can mix both kinds of file.
#ifdef __cpp_exceptions
#define RDMASHIM_PRIVATE_MAY_THROW
#else
#define RDMASHIM_PRIVATE_MAY_THROW [[gnu::abi_tag("no_exceptions")]]
#endif

namespace rdmashim {

// The inline namespace changes with the layout of the classes, so that code built with different releases of
// these headers never shares an inline function.
inline namespace v2 {}
namespace v1 = v2;

inline namespace v2 {

// A copy of an rdmashim_error, which stays valid after later calls. Only Expected::value() throws it.
class Error : public std::exception {
 public:
  explicit Error(const rdmashim_error& error)
      : reason(error.reason),
        status(error.status),
        layer(error.layer),
        refused_by(error.refused_by),
        domain(error.domain),
        code(error.code),
        likely(error.likely),
        call(error.call),
        device(error.device),
        field(error.field),
        message(error.message),
        remedy(error.remedy),
        text(error.text) {
    if (error.has_asked) asked = error.asked;
    if (error.has_allowed) allowed = error.allowed;
  }

  // Returns `text`.
  const char* what() const noexcept override { return text.c_str(); }

  std::string reason;
  rdmashim_status status;
  rdmashim_layer layer;
  std::uint32_t refused_by;
  rdmashim_domain domain;
  int code;
  bool likely;
  std::optional<std::uint64_t> asked;
  std::optional<std::uint64_t> allowed;
  std::string call;
  std::string device;
  std::string field;
  std::string message;
  std::string remedy;
  std::string text;
};

// Marks a value as the error of an Expected, like std::unexpected.
template <class E>
class Unexpected {
 public:
  explicit Unexpected(E error) : error_(std::move(error)) {}

  const E& error() const& { return error_; }
  E error() && { return std::move(error_); }

 private:
  E error_;
};

// A value or an error, like std::expected. Copies share one error, which is therefore read-only.
template <class T = void, class E = Error>
class Expected;

namespace detail {

template <class T>
using Plain = std::remove_cv_t<std::remove_reference_t<T>>;

template <class T>
inline constexpr bool kIsResult = false;
template <class T, class E>
inline constexpr bool kIsResult<Expected<T, E>> = true;
template <class E>
inline constexpr bool kIsResult<Unexpected<E>> = true;

// A counted reference to an error, or null. Unlike std::shared_ptr it is one word, which the compiler removes
// from a successful post.
template <class E>
class ErrorRefPtr {
 public:
  ErrorRefPtr() = default;
  explicit ErrorRefPtr(E error) : box_(new Box{std::move(error)}) {}
  ErrorRefPtr(const ErrorRefPtr& other) noexcept : box_(other.box_) {
    if (box_ != nullptr) retain(box_);
  }
  ErrorRefPtr& operator=(ErrorRefPtr other) noexcept {
    std::swap(box_, other.box_);
    return *this;
  }
  ~ErrorRefPtr() {
    if (box_ != nullptr) drop(box_);
  }

  // The error of the C call that has just returned `status`.
  explicit ErrorRefPtr(rdmashim_status status, std::in_place_t)
      : box_(status > RDMASHIM_OK ? last() : nullptr) {}

  explicit operator bool() const { return box_ != nullptr; }
  const E& operator*() const { return box_->error; }

 private:
  struct Box {
    E error;
    std::atomic<std::size_t> uses{1};
  };

  static Box* retain(Box* box) noexcept {
    box->uses.fetch_add(1, std::memory_order_relaxed);
    return box;
  }
  [[gnu::noinline]] static void drop(Box* box) noexcept {
    if (box->uses.fetch_sub(1, std::memory_order_acq_rel) == 1) delete box;
  }

  // The library leaves the thread's error in place while a queue stays full, so one copy serves every retry.
  [[gnu::cold, gnu::noinline, gnu::returns_nonnull]] static Box* last() {
    // It has no destructor, so that a call from another thread-local destructor can still use it.
    thread_local struct {
      Box* box;
      std::uint64_t serial;
      bool thread_ended;
    } cache{};
    const rdmashim_error& error = *rdmashim_last_error();
    const bool has_serial = error.size > offsetof(rdmashim_error, serial);
    if (error.status != RDMASHIM_ERR_RETRY || !has_serial || cache.thread_ended) return new Box{E(error)};
    if (cache.box == nullptr || cache.serial != error.serial) {
      thread_local const struct Cleaner {
        ~Cleaner() {
          cache.thread_ended = true;
          if (cache.box != nullptr) drop(cache.box);
        }
      } cleaner;
      if (Box* earlier = std::exchange(cache.box, new Box{E(error)})) drop(earlier);
      cache.serial = error.serial;
    }
    return retain(cache.box);
  }

  Box* box_ = nullptr;
};

[[noreturn, gnu::cold]] inline void abort_with(const char* misuse, const char* error = "") {
  std::fprintf(stderr, "rdmashim: %s%s\n", misuse, error);
  std::abort();
}

// What Expected<T> and Expected<void> have in common.
template <class T, class E>
class ExpectedBase {
  using Self = Expected<T, E>;

 public:
  using value_type = T;
  using error_type = E;
  using unexpected_type = Unexpected<E>;
  template <class U>
  using rebind = Expected<U, E>;

  // Return whether the call succeeded.
  bool has_value() const noexcept { return !error_; }
  explicit operator bool() const noexcept { return has_value(); }

  // Returns the error. Aborts if there is none.
  const E& error() const noexcept {
    if (has_value()) abort_with("error() was called on a success");
    return *error_;
  }
  // Returns the error, or `other` if there is none.
  template <class G = E>
  E error_or(G&& other) const {
    return has_value() ? static_cast<E>(std::forward<G>(other)) : error();
  }

  // clang-format off
  // Returns f(value), which must be an Expected, or else this error.
  template <class F> auto and_then(F&& f) & { return chain(self(), std::forward<F>(f)); }
  template <class F> auto and_then(F&& f) const& { return chain(self(), std::forward<F>(f)); }
  template <class F> auto and_then(F&& f) && { return chain(std::move(self()), std::forward<F>(f)); }

  // Returns an Expected that holds f(value), or else this error.
  template <class F> auto transform(F&& f) & { return map(self(), std::forward<F>(f)); }
  template <class F> auto transform(F&& f) const& { return map(self(), std::forward<F>(f)); }
  template <class F> auto transform(F&& f) && { return map(std::move(self()), std::forward<F>(f)); }

  // Returns this value, or else f(error), which must be an Expected.
  template <class F> auto or_else(F&& f) const& { return recover(self(), std::forward<F>(f)); }
  template <class F> auto or_else(F&& f) && { return recover(std::move(self()), std::forward<F>(f)); }

  // Returns this value, or else an Expected whose error is f(error).
  template <class F> auto transform_error(F&& f) const& { return map_error(self(), std::forward<F>(f)); }
  template <class F> auto transform_error(F&& f) && { return map_error(std::move(self()), std::forward<F>(f)); }
  // clang-format on

  // Exchanges the contents of two results.
  void swap(Self& other) noexcept(std::is_nothrow_swappable_v<Self>) { std::swap(self(), other); }

 protected:
  ExpectedBase() = default;
  explicit ExpectedBase(E error, std::nullopt_t) : error_(std::move(error)) {}
  explicit ExpectedBase(const ErrorRefPtr<E>& error) : error_(error) {}
  explicit ExpectedBase(rdmashim_status status) : error_(status, std::in_place) {}

  void require_value() const noexcept {
    if (!has_value()) abort_with("the value of a failed call was used: ", message());
  }
  RDMASHIM_PRIVATE_MAY_THROW void throw_if_error() const {
#ifdef __cpp_exceptions
    if (!has_value()) throw E(*error_);
#endif
    require_value();
  }

  ErrorRefPtr<E> error_;

 private:
  template <class, class>
  friend class ExpectedBase;

  Self& self() { return static_cast<Self&>(*this); }
  const Self& self() const { return static_cast<const Self&>(*this); }

  const char* message() const {
    if constexpr (std::is_base_of_v<std::exception, E>) return (*error_).what();
    return "its error has no text";
  }

  template <class From, class F>
  static decltype(auto) with_value(From&& from, F&& f) {
    if constexpr (std::is_void_v<T>) {
      return std::invoke(std::forward<F>(f));
    } else {
      return std::invoke(std::forward<F>(f), *std::forward<From>(from).value_);
    }
  }

  template <class From, class F>
  static auto chain(From&& from, F&& f) {
    using Next = Plain<decltype(with_value(std::forward<From>(from), std::forward<F>(f)))>;
    if (!from) return Next(from.error_);
    return Next(with_value(std::forward<From>(from), std::forward<F>(f)));
  }

  template <class From, class F>
  static auto map(From&& from, F&& f) {
    using U = Plain<decltype(with_value(std::forward<From>(from), std::forward<F>(f)))>;
    if (!from) return Expected<U, E>(from.error_);
    if constexpr (std::is_void_v<U>) {
      with_value(std::forward<From>(from), std::forward<F>(f));
      return Expected<U, E>();
    } else {
      return Expected<U, E>(std::in_place, with_value(std::forward<From>(from), std::forward<F>(f)));
    }
  }

  template <class From, class F>
  static auto recover(From&& from, F&& f) {
    using Next = Plain<std::invoke_result_t<F, const E&>>;
    if (!from) return Next(std::invoke(std::forward<F>(f), from.error()));
    return with_value(std::forward<From>(from), [](auto&&... value) {
      return Next(std::in_place, std::forward<decltype(value)>(value)...);
    });
  }

  template <class From, class F>
  static auto map_error(From&& from, F&& f) {
    using G = Plain<std::invoke_result_t<F, const E&>>;
    return recover(std::forward<From>(from), [&](const E& error) {
      return Expected<T, G>(Unexpected<G>(std::invoke(std::forward<F>(f), error)));
    });
  }
};

}  // namespace detail

template <class E>
class [[nodiscard]] Expected<void, E> : public detail::ExpectedBase<void, E> {
  using Base = detail::ExpectedBase<void, E>;

 public:
  // Construct a success.
  Expected() = default;
  explicit Expected(std::in_place_t) {}
  // Construct a failure.
  Expected(Error error) : Base(std::move(error), std::nullopt) {}
  template <class G>
  Expected(Unexpected<G> error) : Base(E(std::move(error).error()), std::nullopt) {}
  explicit Expected(const detail::ErrorRefPtr<E>& error) : Base(error) {}
  // Converts the status that a C call has just returned on this thread.
  explicit Expected(rdmashim_status status) : Base(status) {}

  // Throws the error, if there is one. Under -fno-exceptions it prints the error and aborts.
  RDMASHIM_PRIVATE_MAY_THROW void value() const { this->throw_if_error(); }
  // Prints the error and aborts, if there is one.
  void operator*() const noexcept { this->require_value(); }
  // Makes this a success.
  void emplace() noexcept { this->error_ = {}; }
};

template <class T, class E>
class [[nodiscard]] Expected : public detail::ExpectedBase<T, E> {
  using Base = detail::ExpectedBase<T, E>;
  template <class U>
  using IfValue = std::enable_if_t<!detail::kIsResult<detail::Plain<U>> &&
                                   !std::is_same_v<detail::Plain<U>, Error> && std::is_convertible_v<U, T>>;

 public:
  // Construct a success.
  template <class U = T, class = std::enable_if_t<std::is_default_constructible_v<U>>>
  Expected() : value_(std::in_place) {}
  Expected(T value) : value_(std::move(value)) {}
  template <class U, class = IfValue<U>>
  Expected(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  template <class... Args>
  explicit Expected(std::in_place_t, Args&&... args) : value_(std::in_place, std::forward<Args>(args)...) {}
  // Construct a failure.
  template <class U = T, class = std::enable_if_t<!std::is_same_v<U, Error>>>
  Expected(Error error) : Base(std::move(error), std::nullopt) {}
  template <class G>
  Expected(Unexpected<G> error) : Base(E(std::move(error).error()), std::nullopt) {}
  explicit Expected(const detail::ErrorRefPtr<E>& error) : Base(error) {}
  // Converts a result whose value converts to T.
  template <class U, class = std::enable_if_t<!std::is_same_v<U, T> && std::is_convertible_v<U, T>>>
  Expected(Expected<U, E> other)
      : Expected(std::move(other).transform([](U&& value) -> T { return std::move(value); })) {}
  // Converts the status that a C call has just returned on this thread. On success the value is make().
  template <class Make>
  Expected(rdmashim_status status, Make make) : Base(status) {
    if (this->has_value()) value_.emplace(make());
  }

  // clang-format off
  // Return the value. If there is none, they print the error and abort.
  T& operator*() & noexcept { this->require_value(); return *value_; }
  const T& operator*() const& noexcept { this->require_value(); return *value_; }
  T operator*() && { return std::move(**this); }
  T* operator->() noexcept { return std::addressof(**this); }
  const T* operator->() const noexcept { return std::addressof(**this); }

  // Return the value, or throw the error. Under -fno-exceptions they print the error and abort.
  RDMASHIM_PRIVATE_MAY_THROW T& value() & { this->throw_if_error(); return *value_; }
  RDMASHIM_PRIVATE_MAY_THROW const T& value() const& { this->throw_if_error(); return *value_; }
  RDMASHIM_PRIVATE_MAY_THROW T value() && { return std::move(value()); }
  // clang-format on

  // Return the value, or `other` if there is none.
  template <class U = T>
  T value_or(U&& other) const& {
    return value_.value_or(std::forward<U>(other));
  }
  template <class U = T>
  T value_or(U&& other) && {
    return std::move(value_).value_or(std::forward<U>(other));
  }

  // Replaces the contents with a new value.
  template <class... Args>
  T& emplace(Args&&... args) {
    value_.emplace(T(std::forward<Args>(args)...));
    this->error_ = {};
    return *value_;
  }

 private:
  friend Base;

  std::optional<T> value_;
};

// Compares a result with another, with an Unexpected, or with a value. Comparing errors needs an E with ==.
template <class T, class E, class Other>
bool operator==(const Expected<T, E>& result, const Other& other) {
  return result && *result == other;
}
template <class T, class E, class G>
bool operator==(const Expected<T, E>& result, const Unexpected<G>& other) {
  return !result && result.error() == other.error();
}
template <class T, class E, class U, class G>
bool operator==(const Expected<T, E>& result, const Expected<U, G>& other) {
  if (!result || !other) return !result && !other && result.error() == other.error();
  if constexpr (!std::is_void_v<T>) return *result == *other;
  return true;
}
template <class T, class E, class Other>
bool operator!=(const Expected<T, E>& result, const Other& other) {
  return !(result == other);
}

// Errors are equal when they have the same text, and so the same reason, call, device and code.
inline bool operator==(const Error& left, const Error& right) { return left.text == right.text; }
inline bool operator!=(const Error& left, const Error& right) { return !(left == right); }

namespace detail {

// Makes a C call whose last argument is its output.
template <class Value, class Call, class... Args>
Expected<Value> ask(Call call, Args... args) {
  Value value{};
  return {call(args..., &value), [&] { return value; }};
}

}  // namespace detail
}  // namespace v2
}  // namespace rdmashim

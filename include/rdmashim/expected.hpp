// Results of the C++ interface. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <rdmashim/rdmashim.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

namespace rdmashim {
inline namespace v1 {

// A copy of an rdmashim_error, which outlives the next call. It is thrown only by Expected::value().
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

// A value or an Error, in the manner of std::expected. A success costs one null pointer.
template <class T = void>
class Expected;

template <>
class [[nodiscard]] Expected<void> {
 public:
  Expected() = default;
  Expected(Error error) : error_(std::make_unique<Error>(std::move(error))) {}
  // From what a C call has just returned.
  explicit Expected(rdmashim_status status) : error_(status > RDMASHIM_OK ? last_error() : nullptr) {
    if (status > RDMASHIM_OK && !error_) __builtin_unreachable();
  }

  bool has_value() const { return !error_; }
  explicit operator bool() const { return has_value(); }
  const Error& error() const { return *error_; }

  // Throws the error, if there is one.
  void value() const {
    if (error_) throw Error(*error_);
  }

 private:
  [[gnu::cold, gnu::noinline]] static Error* last_error() { return new Error(*rdmashim_last_error()); }

  std::unique_ptr<Error> error_;
};

template <class T>
class [[nodiscard]] Expected : private Expected<void> {
 public:
  Expected(T value) : value_(std::move(value)) {}
  Expected(Error error) : Expected<void>(std::move(error)) {}
  // From what a C call has just returned, and a function that makes the value if that was a success.
  template <class Make>
  Expected(rdmashim_status status, Make make) : Expected<void>(status) {
    if (has_value()) value_.emplace(make());
  }

  using Expected<void>::has_value;
  using Expected<void>::operator bool;
  using Expected<void>::error;

  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return std::move(*value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

  // These throw the error, if there is one.
  T& value() & { return Expected<void>::value(), *value_; }
  const T& value() const& { return Expected<void>::value(), *value_; }
  T value() && { return Expected<void>::value(), std::move(*value_); }

 private:
  std::optional<T> value_;
};

}  // namespace v1
}  // namespace rdmashim

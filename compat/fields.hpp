// A structure of a report lists its members once, in a static fields(self). The JSON writer, the JSON reader
// and the transfer from a probe's child all work from that list.
#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

namespace rdmashim::field {

enum class Presence : std::uint8_t {
  required,  // JSON without it is refused
  always,    // it is written even when it is empty, and need not be there when read
  if_set,    // it is left out when it has its empty value
  inlined,   // its fields are flattened into the enclosing structure
  internal,  // it is not in the JSON
};

template <Presence kPresence, class T>
struct Field {
  std::string_view key;
  T& value;
  bool applies = true;  // it is left out otherwise
};

template <class T>
Field<Presence::required, T> required(std::string_view key, T& value) {
  return {key, value};
}

template <class T>
Field<Presence::always, T> always(std::string_view key, T& value, bool applies = true) {
  return {key, value, applies};
}

template <class T>
Field<Presence::if_set, T> if_set(std::string_view key, T& value) {
  return {key, value};
}

template <class T>
Field<Presence::inlined, T> inlined(T& value) {
  return {{}, value};
}

template <class T>
Field<Presence::internal, T> internal(T& value) {
  return {{}, value};
}

template <class T>
concept Described = requires(T& value) {
  T::fields(value);
};

// Calls `visit` with each Field of the structure, in order.
template <class T, class Visit>
void for_each(T& structure, Visit visit) {
  std::apply([&](auto... one) { (visit(one), ...); }, std::remove_const_t<T>::fields(structure));
}

}  // namespace rdmashim::field

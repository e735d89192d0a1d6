// Serialises a structure from a child process to its parent. Both run the same binary, so the format need not
// be stable.
#pragma once

#include <cstring>
#include <span>
#include <type_traits>

#include "compat/fields.hpp"

namespace rdmashim {

// Copies values to the bytes, or from them.
template <bool kWriting>
class Transfer {
 public:
  explicit Transfer(std::span<std::byte> bytes) : bytes_(bytes) {}

  // False when the bytes ran out.
  template <class T>
  bool operator()(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      return copy(&value, sizeof value);
    } else if constexpr (field::Described<T>) {
      bool fits = true;
      field::for_each(value, [&](auto member) { fits = fits && (*this)(member.value); });
      return fits;
    } else {
      return sequence(value);
    }
  }

 private:
  template <class Sequence>
  bool sequence(Sequence& elements) {
    using Element = typename Sequence::value_type;
    std::size_t count = elements.size();
    if (!(*this)(count) || count > bytes_.size()) return false;
    if constexpr (!kWriting) elements.resize(count);
    if constexpr (std::is_trivially_copyable_v<Element>)
      return copy(elements.data(), count * sizeof(Element));
    for (Element& element : elements) {
      if (!(*this)(element)) return false;
    }
    return true;
  }

  bool copy(void* value, std::size_t size) {
    if (size > bytes_.size()) return false;
    std::memcpy(kWriting ? bytes_.data() : value, kWriting ? value : bytes_.data(), size);
    bytes_ = bytes_.subspan(size);
    return true;
  }

  std::span<std::byte> bytes_;
};

}  // namespace rdmashim

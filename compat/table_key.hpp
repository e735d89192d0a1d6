// A reference to one row of a constant table whose rows have an `id`.
#pragma once

#include <cstddef>
#include <iterator>
#include <optional>
#include <string_view>
#include <vector>

namespace rdmashim {

// Call sites name a row by its id, as users do. An id that the table lacks does not compile.
template <const auto& Table>
class TableKey {
 public:
  static constexpr std::size_t kCount = std::size(Table);

  constexpr TableKey() = default;
  consteval TableKey(const char* id) : index_(find(id).value().index_) {}

  static constexpr TableKey at(std::size_t index) {
    TableKey key;
    key.index_ = index;
    return key;
  }

  static constexpr std::optional<TableKey> find(std::string_view id) {
    for (std::size_t i = 0; i < kCount; ++i) {
      if (Table[i].id == id) return at(i);
    }
    return std::nullopt;
  }

  static std::vector<TableKey> all() {
    std::vector<TableKey> keys;
    keys.reserve(kCount);
    for (std::size_t i = 0; i < kCount; ++i) keys.push_back(at(i));
    return keys;
  }

  static std::vector<std::string_view> ids() {
    std::vector<std::string_view> names;
    names.reserve(kCount);
    for (const auto& row : Table) names.push_back(row.id);
    return names;
  }

  constexpr std::size_t index() const { return index_; }
  constexpr const auto* operator->() const { return &Table[index_]; }
  constexpr const auto& operator*() const { return Table[index_]; }
  constexpr bool operator==(const TableKey&) const = default;

 private:
  std::size_t index_ = 0;
};

}  // namespace rdmashim

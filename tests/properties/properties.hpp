// Seeded property tests. Setting RC_PARAMS, say to "seed=7 max_success=10000", tries other cases.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace rdmashim::test {

// RapidCheck prints the smallest case that it finds to fail.
template <class Property>
void expect_always(Property property) {
  setenv("RC_PARAMS", "seed=1 max_success=150", 0);
  EXPECT_TRUE(rc::check(property));
}

inline bool any_bool() { return *rc::gen::arbitrary<bool>(); }

// From 0 up to `count`, without it. Early cases range as widely as late ones.
inline std::size_t any_below(std::size_t count) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, count));
}

template <class Range>
auto any_of(const Range& choices) {
  return *std::next(std::begin(choices), static_cast<std::ptrdiff_t>(any_below(std::size(choices))));
}

template <class T>
T any_of(std::initializer_list<T> choices) {
  return choices.begin()[any_below(choices.size())];
}

}  // namespace rdmashim::test

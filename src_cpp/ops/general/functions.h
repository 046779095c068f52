// Functions of one to three numbers, for the elements of tensors and for arithmetic on sizes.
#pragma once

#include <string_view>
#include <vector>

#include "base/element.h"

namespace dnnact::general {

constexpr int kMostOperands = 3;

struct Function {
  // The results replace the first operands.
  template <class T>
  using Loop = void (*)(T* a, const T* b, const T* c, int64_t count);

  const char* name;
  int operands;
  Loop<int64_t> on_integers;  // null if they are to be taken as reals
  Loop<double> on_reals;      // null if they are refused
};

// Null if there is none.
const Function* function_named(std::string_view name);
const Function& identity();

// The views have one shape, and the last gets the results. It works on integers if all operands are
// such and the function allows, and otherwise on doubles, which it rounds once.
void apply(const Function& function, std::vector<TypedView> views);

// Between any layouts and dtypes of one shape.
void convert(const TypedView& from, const TypedView& to);
// Whether an array of integers has none that `element` cannot hold.
bool fits(const TypedView& integers, Element element);

}  // namespace dnnact::general

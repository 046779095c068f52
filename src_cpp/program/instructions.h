// Each reads its operands, adds its work to the executable, and gives its value. It trusts no
// operand. The comments list them; an integer may also be a value that is one.
#pragma once

#include "program/planner.h"

namespace dnnact::program {

// ends.cpp: what goes in and comes out
void argument(Planner& planner);  // its position
void input(Planner& planner);     // x, the dtype that it is converted to, its name, its rank
void constant(Planner& planner);  // its position
void size(Planner& planner);      // x, an axis
void require(Planner& planner);   // an integer that must not be 0, the message
void output(Planner& planner);    // x, its strides in elements or None for C order

// views.cpp
void reshape(Planner& planner);  // x, sizes. It copies if it must
void permute(Planner& planner);  // x, axes
void expand(Planner& planner);   // x, sizes
void slice(Planner& planner);    // x, an axis, and start, stop and step as in Python
void select(Planner& planner);   // x, an axis, a position

// copies.cpp
void cast(Planner& planner);  // x, a dtype
void cat(Planner& planner);   // tensors, an axis
void pad(Planner& planner);   // x, two widths for each axis, a Padding, the value

// general.cpp
void number(Planner& planner);   // a number, a dtype. It gives a tensor without axes
void arange(Planner& planner);   // a count
void compute(Planner& planner);  // a function, its operands, a dtype. Of numbers it gives a number
void reduce(Planner& planner);   // a reduction, x, a dtype
void index(Planner& planner);    // x, indices for its first axes, whether negative ones count
void gather(Planner& planner);   // x, an axis, indices

// calls.cpp
void call(Planner& planner);  // an operation, its inputs, its parameters
// The same, widths of zeros to put around the result or None, and the result's dtypes without and
// with bfloat16 products in the processor, or None for x's.
void conv(Planner& planner);
void matmul(Planner& planner);  // two stacks of matrices, whose leading axes broadcast

// For `conv`: a tensor with those widths around `inner`, and the view that they surround. Only the
// edges get values, and only once `fill_edges` is called.
struct Padded {
  Padded(Planner& planner, Element element, const Dims& inner, const Dims& order,
         const Dims& widths);
  Tensor& inside() const { return *boxes.back(); }
  Tensor& fill_edges(Planner& planner, Padding mode, double value) const;

  Dims widths;
  // Each is the one before without the edges of one axis.
  SmallVector<Tensor*> boxes;
};

}  // namespace dnnact::program

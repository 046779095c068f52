// Each reads its operands, adds its work to the schedule, and gives its results. It refuses
// whatever PyTorch would refuse, or do in another way. The comments list the operands.
#pragma once

#include "program/planner.h"

namespace dnnact::program {

void argument(Planner& planner);  // its constant is the argument's position
void constant(Planner& planner);

// views.cpp. Sizes and axes may be integers, or one list of them.
void view(Planner& planner);        // x, sizes...
void reshape(Planner& planner);     // x, sizes...
void flatten(Planner& planner);     // x, the first axis, the last
void contiguous(Planner& planner);  // x
void transpose(Planner& planner);   // x, two axes
void permute(Planner& planner);     // x, axes...
void unsqueeze(Planner& planner);   // x, an axis
void expand(Planner& planner);      // x, sizes...
void index(Planner& planner);       // x, a list of `Subscript`s, and the numbers that those take
void split(Planner& planner);       // x, a size or sizes, an axis, which part
void chunk(Planner& planner);       // x, a count, an axis, which part
void unbind(Planner& planner);      // x, an axis, which part
enum Subscript : uint8_t { kPosition, kSlice, kNewAxis, kEllipsis };

// copies.cpp
void cast(Planner& planner);  // x, a dtype or a tensor that has it
void cat(Planner& planner);   // an axis, tensors...
void pad(Planner& planner);   // x, a `Padding`, the value, widths...
enum Padding : uint8_t { kConstant, kReflect, kReplicate, kCircular };

// arithmetic.cpp
void arithmetic(Planner& planner);  // two tensors, or a tensor and a number
void negate(Planner& planner);      // x
void rotary(Planner& planner);      // x, cos, sin, and half the length of a row
void activation(Planner& planner);  // x, parameters...
void softmax(Planner& planner);     // x, an axis
void norm(Planner& planner);        // x, the row's length, eps, a dtype, the weight, any bias
void attention(Planner& planner);   // query, key, value, mask, causal, scale, enable_gqa

// products.cpp. A derivation, or None, stands for the frozen form of the weights after it.
void linear(Planner& planner);  // x, a derivation, and for each result: a derivation, weight, bias
void addmm(Planner& planner);   // the same, with weights of shape (K, N)
void matmul(Planner& planner);  // likewise
// x, a derivation, weight, bias, the rank, stride, padding, dilation, groups, and any batch norm's
// mean, variance, weight, bias and eps
void conv(Planner& planner);

// pooling.cpp
void pool(Planner& planner);  // x, kernel, stride, padding, dilation, ceil_mode, count_include_pad
void adaptive_pool(Planner& planner);  // x, the result's size
void mean(Planner& planner);           // x, keepdim, axes...

}  // namespace dnnact::program

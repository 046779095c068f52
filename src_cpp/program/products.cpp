// Matrix products and convolutions. Each is deferred, so that what follows can join its call.
#include <cmath>

#include "ops/catalog.h"
#include "ops/conv/problem.h"
#include "ops/elementwise/copy.h"
#include "ops/product/packed_weight.h"
#include "program/instructions.h"

namespace dnnact::program {
namespace {

constexpr const char* kMisfit = "dnnact does not take these shapes or arguments";
// Under autocast, fewer take less time than a cast of the weight would.
constexpr int64_t kFewestRowsToCast = 96;

struct Weights {
  Tensor* weight;
  Tensor* bias;
};

// The dtype of the product.
DType checked_dtype(const Planner& planner, const Tensor& x, Weights weights) {
  const auto as_used = [&planner](const Tensor& tensor) {
    const DType own = tensor.dtype();
    return own == DType::kFloat64 ? own : planner.autocast().value_or(own);
  };
  const DType dtype = as_used(x);
  require(as_used(*weights.weight) == dtype &&
              (weights.bias == nullptr || as_used(*weights.bias) == dtype),
          "the dtypes differ");
  return dtype;
}

// The frozen weight, if there is one, and its bias if that differs from the plain one.
std::optional<Weights> frozen(Planner& planner, int operand, int64_t rows) {
  if (planner.is_none(operand)) return std::nullopt;
  const Derived derived = planner.arguments().derive(planner.integer(operand), rows);
  if (derived.weight == nullptr) return std::nullopt;
  Weights weights{&planner.schedule().add_tensor(), nullptr};
  static_cast<Layout&>(weights.weight->view) = derived.weight->layout();
  weights.weight->view.packed = derived.weight;
  planner.schedule().borrow(*weights.weight);
  if (derived.bias != nullptr) {
    weights.bias = &planner.schedule().add_tensor();
    weights.bias->view = *derived.bias;
    planner.schedule().borrow(*weights.bias);
  }
  return weights;
}

Tensor* converted(Planner& planner, Tensor* tensor, DType dtype) {
  return tensor != nullptr ? &planner.converted(*tensor, dtype) : nullptr;
}

Tensor& defer_linear(Planner& planner, Tensor& x, Weights weights, DType dtype) {
  const Instruction& own = planner.instruction();
  require(weights.weight->rank() == 2, kMisfit);
  Dims shape = x.shape();
  shape.back() = weights.weight->shape()[0];
  element_count(shape);
  const Schedule::Tensors inputs{&x, weights.weight, converted(planner, weights.bias, dtype),
                                 nullptr};
  return planner.defer({Deferred::kLinear, &own, own.op, inputs, {}, shape}, dtype, shape);
}

// Products of one x are one call if their weights are frozen together, which converts x once.
void multiply(Planner& planner, bool is_transposed) {
  constexpr int kFirst = 2;
  constexpr int kOperandsEach = 3;
  const Tensor& given = planner.tensor(0);
  require(given.rank() > 0, kMisfit);
  const int64_t rows = element_count(given.shape()) / given.shape().back();
  SmallVector<Weights> all;
  DType dtype = given.dtype();
  int64_t columns = 0;
  for (int i = kFirst; i < planner.count(); i += kOperandsEach) {
    Tensor* weight = &planner.tensor(i + 1);
    require(weight->rank() == 2, kMisfit);
    if (is_transposed) {
      weight = &planner.schedule().alias(*weight);
      std::swap(weight->view.shape[0], weight->view.shape[1]);
      std::swap(weight->view.strides[0], weight->view.strides[1]);
    }
    all.push_back({weight, planner.optional_tensor(i + 2)});
    dtype = checked_dtype(planner, given, all.back());
    columns = element_count({columns + weight->shape()[0]});
  }
  Tensor& x = planner.converted(planner.tensor(0), dtype);
  if (const std::optional<Weights> together = frozen(planner, 1, rows)) {
    const Tensor& y = planner.computed(defer_linear(planner, x, *together, dtype));
    require(y.shape().back() == columns, kMisfit);
    int64_t start = 0;
    for (const Weights& weights : all) {
      Tensor& part = planner.schedule().alias(y);
      part.offset += start * y.view.strides.back();
      start += part.view.shape.back() = weights.weight->shape()[0];
      planner.give(part, strides::dense(part.shape()));
    }
    return;
  }
  for (int i = 0; i < all.size(); ++i) {
    Weights weights = all[i];
    if (const std::optional<Weights> own = frozen(planner, kFirst + i * kOperandsEach, rows)) {
      weights.weight = own->weight;
    } else if (rows >= kFewestRowsToCast) {
      weights.weight = converted(planner, weights.weight, dtype);
    }
    Tensor& y = defer_linear(planner, x, weights, dtype);
    planner.give(y, strides::dense(y.shape()));
  }
}

enum ConvOperand : uint8_t {
  kImages,
  kDerivation,
  kFilters,
  kOffsets,
  kRank,
  kStride,
  kPadding,
  kDilation,
  kGroups,
  kNorm
};

// From the bias, the mean, the variance, the norm's weight and bias, and eps.
void find_factor_and_offset(const Schedule::Views& views) {
  const int64_t count = views[1]->shape[0];
  const auto read = [count](const View* vector, double absent) {
    std::vector<double> values(count, absent);
    const View dense{dense_layout(DType::kFloat64, {count}, {}),
                     reinterpret_cast<char*>(values.data())};
    if (vector != nullptr) elementwise::copy_alone(*vector, dense);
    return values;
  };
  const std::vector<double> bias = read(views[0], 0);
  const std::vector<double> mean = read(views[1], 0);
  const std::vector<double> variance = read(views[2], 0);
  const std::vector<double> scale = read(views[3], 1);
  const std::vector<double> shift = read(views[4], 0);
  const double eps = *reinterpret_cast<const double*>(views[5]->data);
  for (int64_t i = 0; i < count; ++i) {
    const double factor = scale[i] / std::sqrt(variance[i] + eps);
    reinterpret_cast<float*>(views[6]->data)[i] = static_cast<float>(factor);
    reinterpret_cast<float*>(views[7]->data)[i] =
        static_cast<float>((bias[i] - mean[i]) * factor + shift[i]);
  }
}

Schedule::Tensors checked_norm(Planner& planner, Weights weights, DType dtype) {
  Schedule::Tensors vectors{weights.bias, &planner.tensor(kNorm), &planner.tensor(kNorm + 1),
                            planner.optional_tensor(kNorm + 2), planner.optional_tensor(kNorm + 3)};
  // Beside a half, PyTorch's batch norm takes vectors in float32.
  const DType own = vectors[1]->dtype();
  require(own == dtype || own == DType::kFloat32, kMisfit);
  for (int i = 0; i < vectors.size(); ++i) {
    require(vectors[i] == nullptr || (vectors[i]->shape() == Dims{weights.weight->shape()[0]} &&
                                      (i == 0 || vectors[i]->dtype() == own)),
            kMisfit);
  }
  require(planner.real(kNorm + 4) > 0, kMisfit);
  return vectors;
}

// Folding in each call still costs less than a pass over the images.
Weights folded(Planner& planner, Tensor& weight, Schedule::Tensors vectors) {
  Schedule& schedule = planner.schedule();
  const Layout layout = dense_layout(DType::kFloat32, {weight.shape()[0]}, {});
  Tensor& factor = schedule.allocate(layout);
  Tensor& offset = schedule.allocate(layout);
  for (Tensor* more : {&planner.number(planner.real(kNorm + 4)), &factor, &offset})
    vectors.push_back(more);
  schedule.add_task(find_factor_and_offset, vectors);
  static const Operation& mul = *operation_named("mul");
  Key key(mul);
  key.add_parameter({0});
  return {&schedule.call(key, {&weight, &factor}), &offset};
}

// Refuses the cases in which PyTorch's layout depends on the kernel that it chooses.
bool gives_channels_last(const Tensor& x, const Tensor& weight, int64_t groups,
                         const Dims& result) {
  const auto is_dense = [](const Tensor& t) { return t.strides == strides::dense(t.shape()); };
  const char* const unusual = "the tensors have unusual strides";
  if (x.rank() != 4) {
    // With one spatial axis, PyTorch makes x contiguous first.
    require(is_dense(weight) &&
                (is_dense(x) || (x.rank() == 3 && x.shape()[1] > 1 && x.shape()[2] > 1)),
            unusual);
    return false;
  }
  if (!strides::is_channels_last(x.in_torch()) && !strides::is_channels_last(weight.in_torch()))
    return false;
  const auto has_items = [](const Tensor& t) { return element_count(t.shape()) > t.shape()[0]; };
  const bool is_pointwise =
      weight.shape()[2] * weight.shape()[3] == 1 || result[2] * result[3] == 1;
  require(has_items(x) && has_items(weight) && (groups == 1 || !is_pointwise), unusual);
  return true;
}

}  // namespace

void linear(Planner& planner) { multiply(planner, false); }

void addmm(Planner& planner) {
  require(planner.lazy_tensor(0).rank() == 2, kMisfit);
  multiply(planner, true);
}

void matmul(Planner& planner) { multiply(planner, true); }

void conv(Planner& planner) {
  const Instruction& own = planner.instruction();
  Tensor& x = planner.tensor(kImages);
  const Weights plain{&planner.tensor(kFilters), planner.optional_tensor(kOffsets)};
  require(x.rank() == planner.integer(kRank) && x.rank() > 2 && plain.weight->rank() == x.rank(),
          kMisfit);
  const DType dtype = checked_dtype(planner, x, plain);
  // The plan would refuse too, but only after the weight has been packed.
  const bool may_use_onednn =
      planner.backend() == Backend::kAuto || planner.backend() == Backend::kOneDnn;
  require(may_use_onednn && dtype != DType::kFloat64,
          "convolutions need oneDNN, and a dtype other than float64");
  Deferred call{Deferred::kConv, &own, own.op, {}, {}, {}};
  for (const int option : {kStride, kPadding, kDilation}) {
    const bool keeps_size = option == kPadding && planner.is_none(option);
    call.parameters.push_back(keeps_size ? Value{} : planner.integers(option));
    require(keeps_size || !call.parameters.back().empty(), kMisfit);
  }
  call.parameters.push_back({planner.integer(kGroups)});
  call.shape = conv::result_shape(x.shape(), plain.weight->shape(), call.parameters.begin());
  const bool channels_last =
      gives_channels_last(x, *plain.weight, planner.integer(kGroups), call.shape);
  Dims strides = strides::dense(call.shape, channels_last);

  const bool has_norm = planner.count() > kNorm;
  const Schedule::Tensors vectors =
      has_norm ? checked_norm(planner, plain, dtype) : Schedule::Tensors{};
  // A batch norm takes images that are in both layouts for C-ordered ones.
  if (has_norm && strides::is_contiguous({call.shape, strides}))
    strides = strides::dense(call.shape);
  Weights weights = plain;
  if (const std::optional<Weights> derived = frozen(planner, kDerivation, INT64_MAX)) {
    weights = {derived->weight, derived->bias != nullptr ? derived->bias : plain.bias};
  } else {
    if (has_norm) weights = folded(planner, *plain.weight, vectors);
    weights.weight = converted(planner, weights.weight, dtype);
  }
  // A norm's offset stays in float32. Rounding it to a half would double ResNet-50's error.
  if (!has_norm) weights.bias = converted(planner, weights.bias, dtype);
  call.inputs = {&planner.converted(x, dtype), weights.weight, weights.bias, nullptr};
  planner.give(planner.defer(call, dtype, call.shape), strides);
}

}  // namespace dnnact::program

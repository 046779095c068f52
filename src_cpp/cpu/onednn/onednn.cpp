#include "cpu/onednn/onednn.h"

#include <atomic>
#include <map>

#include "core/address_space.h"
#include "core/errors.h"
#include "core/locks.h"
#include "cpu/onednn/primitives.h"

namespace dnnact::cpu::onednn {
namespace {

// oneDNN's assembler crashes when it gets no memory for its code.
constexpr size_t kRoomToCompile = size_t{16} << 20;

std::unique_ptr<Primitives> create(const Operation& op, const Reals& reals, Pass pass,
                                   const Primitives* forward) {
  if (!has_room_for(kRoomToCompile))
    refuse(Fault::kMemory, "too little memory is left for oneDNN to compile a kernel");
  try {
    return std::make_unique<Primitives>(op, reals, pass, forward);
  } catch (const dnnl::error& error) {
    if (!may_generate_code()) {
      refuse(Fault::kUnsupported,
             "oneDNN could not create a kernel: this process is forbidden executable memory, as by "
             "systemd's MemoryDenyWriteExecute or by SELinux; use backend 'simd'");
    }
    refuse(Fault::kUnsupported, "oneDNN could not create a kernel: ", error.what());
  }
}

// Every pass of one operation with one set of parameters, shared by the plans of all shapes.
class SharedPrimitives : public Prepared {
 public:
  SharedPrimitives(const Operation& op, const Reals& reals) : op_(op), reals_(reals) {
    ready_[0] = (owned_[0] = create(op, reals, Pass::kForward, nullptr)).get();
  }

  const Primitives& for_pass(Pass pass) const {
    const int index = static_cast<int>(pass);
    if (ready_[index] == nullptr) {
      const std::lock_guard lock(locks().primitives);
      if (!owned_[index]) owned_[index] = create(op_, reals_, pass, owned_[0].get());
      ready_[index] = owned_[index].get();
    }
    return *ready_[index];
  }

 private:
  const Operation& op_;
  const Reals reals_;
  mutable std::unique_ptr<Primitives> owned_[3];
  mutable std::atomic<const Primitives*> ready_[3] = {};
};

std::shared_ptr<const SharedPrimitives> share(const Operation& op, const Reals& reals) {
  using Living = std::map<std::pair<int, Reals>, std::weak_ptr<const SharedPrimitives>>;
  const std::lock_guard lock(locks().primitives);
  static Living& living = *new Living;
  const auto found = living.find({op.id, reals});
  auto shared = found != living.end() ? found->second.lock() : nullptr;
  if (shared) return shared;
  for (auto it = living.begin(); it != living.end();) {
    it = it->second.expired() ? living.erase(it) : std::next(it);
  }
  shared = std::make_shared<const SharedPrimitives>(op, reals);
  living[{op.id, reals}] = shared;
  return shared;
}

}  // namespace

std::string version() {
  const dnnl::version_t* v = dnnl::version();
  return std::to_string(v->major) + '.' + std::to_string(v->minor) + '.' + std::to_string(v->patch);
}

void cap_isa(const std::string& isa) {
  if (isa == "sse2") dnnl::set_max_cpu_isa(dnnl::cpu_isa::sse41);  // its oldest
  if (isa == "avx2") dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
}

bool has_primitive(const Operation& op) { return has_recipe(op); }

Route prepare(const Plan& plan) {
  if (plan.compute == DType::kFloat64) refuse(Fault::kUnsupported, "oneDNN has no float64");
  const auto shared = share(*plan.key.op, plan.reals);
  return {Backend::kOneDnn, shared->for_pass(Pass::kForward).implementation(), {}, shared};
}

const TileEngine& engine(const Prepared& prepared, Pass pass) {
  return static_cast<const SharedPrimitives&>(prepared).for_pass(pass);
}

}  // namespace dnnact::cpu::onednn

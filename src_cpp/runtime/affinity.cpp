#include "runtime/affinity.h"

#include <omp.h>

#include <vector>

namespace dnnact {
namespace {

void add_place(int place, cpu_set_t& cpus) {
  std::vector<int> ids(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, ids.data());
  for (const int id : ids) CPU_SET(id, &cpus);
}

}  // namespace

std::optional<cpu_set_t> cpus_before_pinning() {
  const int places = omp_get_num_places();
  cpu_set_t own;
  if (places == 0 || sched_getaffinity(0, sizeof own, &own) != 0) return std::nullopt;
  cpu_set_t cpus{};
  add_place(0, cpus);
  if (!CPU_EQUAL(&own, &cpus)) return std::nullopt;  // the program has chosen its own mask
  for (int place = 1; place < places; ++place) add_place(place, cpus);
  return cpus;
}

}  // namespace dnnact

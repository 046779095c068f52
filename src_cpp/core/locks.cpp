#include "core/locks.h"

#include <pthread.h>

namespace dnnact {
namespace {

Locks all;

void lock_all() {
  all.primitives.lock();
  all.caches.lock();
  all.pool.lock();
}

void unlock_all() {
  all.pool.unlock();
  all.caches.unlock();
  all.primitives.unlock();
}

[[maybe_unused]] const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

Locks& locks() { return all; }

}  // namespace dnnact

#include "runtime/locks.h"

#include <pthread.h>

namespace dnnact {
namespace {

Locks all;

void lock_all() {
  all.compiler.lock();
  all.shared_code.lock();
  all.caches.lock();
  all.pool.lock();
}

void unlock_all() {
  all.pool.unlock();
  all.caches.unlock();
  all.shared_code.unlock();
  all.compiler.unlock();
}

[[maybe_unused]] const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

Locks& locks() { return all; }

}  // namespace dnnact

#include "runtime/locks.h"

#include <pthread.h>

namespace dnnact {
namespace {

void lock_all() {
  locks().compiler.lock();
  locks().shared_code.lock();
  locks().caches.lock();
  locks().pool.lock();
}

void unlock_all() {
  locks().pool.unlock();
  locks().caches.unlock();
  locks().shared_code.unlock();
  locks().compiler.unlock();
}

[[maybe_unused]] const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

}  // namespace dnnact

#include "runtime/locks.h"

#include <pthread.h>

#include "runtime/pool.h"

namespace dnnact {
namespace {

void lock_all() {
  pool::before_fork();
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

void in_forked_child() {
  pool::in_forked_child();
  unlock_all();
}

[[maybe_unused]] const int registered = pthread_atfork(lock_all, unlock_all, in_forked_child);

}  // namespace

}  // namespace dnnact

"""What keeps a forked child from waiting on a thread that only its parent has."""

# Handlers run newest first, and ours must wait for an import before logging's takes the lock that
# the import needs.
import logging  # noqa: F401
import os
import threading

# Held while settings change and while a call imports a module; a fork waits for both.
fork_lock = threading.RLock()
os.register_at_fork(
    before=fork_lock.acquire, after_in_parent=fork_lock.release, after_in_child=fork_lock.release
)

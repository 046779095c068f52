"""What keeps a forked child from waiting on a thread that only its parent has."""

import os
import threading

# Held while settings change and while a call imports a module; a fork waits for both.
fork_lock = threading.RLock()
os.register_at_fork(
    before=fork_lock.acquire, after_in_parent=fork_lock.release, after_in_child=fork_lock.release
)

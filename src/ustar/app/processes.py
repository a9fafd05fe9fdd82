"""Child processes that do not outlive their parent, however it ends."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence


def spawn(
    module: str, *arguments: str, environment: Mapping[str, str], keep: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Run one of our modules. -P keeps the working folder's own files from shadowing any import.

    The child has a process group of its own, so that Ctrl-C reaches only the parent, which then ends it in order.
    """
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, pass_fds=keep, process_group=0)


def when_parent_exits(then: Callable[[], object]) -> None:
    """In a spawned process: the parent holds the other end of standard input."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        then()

    threading.Thread(target=watch, daemon=True).start()

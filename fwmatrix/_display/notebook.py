"""What differs in a notebook."""

import sys
from typing import Any


def notebook_shell() -> Any:
    """IPython's shell if it runs as a notebook's kernel; otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if hasattr(shell, "kernel") else None


def mark_as_shown(figure: Any) -> None:
    """Keep a notebook from showing `figure` a second time, as the value of the running cell."""
    shell = notebook_shell()
    if shell is None:
        return

    def unmark() -> None:
        del figure._ipython_display_
        shell.events.unregister("post_execute", unmark)

    figure._ipython_display_ = lambda: None
    shell.events.register("post_execute", unmark)

"""The `hemdag` command as a process of its own; `python -m hemdag_dist` is the same."""

import atexit
import gc
import sys

from hemdag_dist.cli.main import main


def _skip_final_collection() -> None:
    # triton, which transformers imports, reports each of its uncollected objects as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def run() -> None:
    # Searching the libraries' objects for garbage, as they load and again at the end, would take
    # a fifth of a small job.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(_skip_final_collection)
    main(prog_name="hemdag")


if __name__ == "__main__":
    run()

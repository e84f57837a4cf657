"""Settings that make a process of ours quicker. A program that imports `planner` keeps its own."""

import atexit
import gc
import os


def tune_process() -> None:
    # The collector would walk the many objects that the imports create, again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Once it has freed a block this large, glibc keeps numpy's temporaries and stops mapping anew.
    bytes(30_000_000)
    # Nothing here multiplies large matrices, and the threads take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

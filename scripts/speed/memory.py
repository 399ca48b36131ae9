"""The most memory that this process has held."""

import sys


def peak_bytes() -> int:
    if sys.platform == "win32":
        import psutil  # it comes with TFDS

        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

"""`python -m checks MODULE:FUNCTION FOLDER [FLAG...]` writes FOLDER/result.json."""

import json
import pkgutil
import signal
import sys
import traceback
from pathlib import Path

from checks.findings import Findings, Skipped

name, folder, *flags = sys.argv[1:]
signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its own processes are ended
findings, skipped = Findings(Path(folder), flags), None
try:
    pkgutil.resolve_name(f"checks.{name}")(findings)
except Skipped as reason:
    skipped = str(reason)
except Exception as error:
    traceback.print_exc()
    findings.faults.append(f"{type(error).__name__}: {error!s:.300}")
result = {
    "status": "failed" if findings.faults else "skipped" if skipped else "passed",
    "reason": "; ".join(findings.faults) or skipped,
    "figures": findings.figures,
}
Path(folder, "result.json").write_text(json.dumps(result))

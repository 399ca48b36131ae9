"""Installs the kit that this file lies in, and runs its checks. It needs no network.

Run it with the Python that has JAX or torch. That environment is not changed: what it lacks goes
into a folder of the kit's own. Other flags go to check_gpu.py.
"""

import argparse
import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

KIT = Path(__file__).resolve().parent
ALONE = ("keras_vda", "keras_hub")  # they require TensorFlow, but run without it


class KitError(Exception):
    pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default="checks.json", help="default: checks.json")
    parser.add_argument("--into", type=Path, default=KIT, help="where to install; default: the kit")
    options, flags = parser.parse_known_args()
    out = options.out.resolve()
    try:
        home = install(options.into.resolve())
    except (KitError, OSError) as error:
        write_failure(out, f"The kit could not be installed. {error}")
        print(f"The kit could not be installed. {error}", file=sys.stderr)
        return 2
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(home / "site"), os.getenv("PYTHONPATH")])),
        "HF_HUB_CACHE": str(home / "weights"),
        "HF_HUB_OFFLINE": "1",
    } | ({"KERAS_VDA_DATA": str(home / "data")} if (home / "data").exists() else {})
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    (home / "activate").write_text("".join(lines))
    print(f"For commands of your own: source {shlex.quote(str(home / 'activate'))}", flush=True)

    write_failure(out, "The checks did not start.")  # if they do, they replace this
    command = [sys.executable, str(home / "scripts" / "check_gpu.py"), f"--out={out}", *flags]
    return subprocess.run(command, env=os.environ | variables).returncode


def install(into: Path) -> Path:
    """Once for each kit and environment."""
    manifest = json.loads((KIT / "kit.json").read_bytes())
    packed_for = f"{manifest['python']} on {manifest['arch']}"
    here = f"{sys.version_info.major}.{sys.version_info.minor} on {platform.machine()}"
    if here != packed_for:
        raise KitError(f"It is for Python {packed_for}, not {here}. See --python and --arch.")
    tag = hashlib.sha256(json.dumps([manifest, sys.prefix]).encode()).hexdigest()[:12]
    if not (home := into / f"installed-{tag}").exists():
        into.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=into) as scratch:
            content = Path(scratch, "content")
            unpack(manifest["parts"], content)
            install_wheels(content / "wheels", manifest["requirements"], content / "site")
            shutil.rmtree(content / "wheels")
            content.rename(home)
    return home


def unpack(parts: dict[str, str], folder: Path) -> None:
    faulty = []
    with tempfile.TemporaryFile(dir=folder.parent) as whole:
        for name, checksum in parts.items():
            part = (KIT / name).read_bytes() if (KIT / name).exists() else b""
            if hashlib.sha256(part).hexdigest() != checksum:
                faulty.append(name)
            whole.write(part)
        if faulty:
            raise KitError(f"Copy these missing or damaged parts again: {', '.join(faulty)}.")
        with zipfile.ZipFile(whole) as archive:
            archive.extractall(folder)


def install_wheels(wheels: Path, requirements: list[str], site: Path) -> None:
    """With the kit's own pip, and only what this environment lacks or has too old."""
    (own_pip,) = wheels.glob("pip-*.whl")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    variables["PIP_CONFIG_FILE"] = os.devnull

    def pip(*arguments: str) -> str:
        command = [sys.executable, str(own_pip / "pip"), "install", "--quiet", "--no-index"]
        done = subprocess.run([*command, *arguments], env=variables, capture_output=True, text=True)
        if done.returncode:
            raise KitError(f"pip says: {done.stderr.strip()[-2000:]}")
        return done.stdout

    plan = json.loads(pip("--dry-run", "--report=-", f"--find-links={wheels}", *requirements))
    files = [each["download_info"]["url"] for each in plan["install"]]
    files += [str(file) for name in ALONE for file in wheels.glob(f"{name}-*.whl")]
    pip("--no-deps", "--no-compile", f"--target={site}", *files)


def write_failure(out: Path, reason: str) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps({"finished": False, "passed": False, "error": reason}) + "\n")


if __name__ == "__main__":
    sys.exit(main())

"""Packs what a Linux machine with JAX or torch, but no network, needs to run check_gpu.py.

Copy the folder there, and run its run_kit.py.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path

import click
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SOURCES = ("keras_vda", "keras_vda_launcher")
BACKBONES = ("dinov2-small", "resnet50-tv")  # those of the recipes
# These require TensorFlow, but run without it. So pip must not follow their requirements.
ALONE = ("keras-vda", "keras-hub")
NEWEST_GLIBC = 28
copy_code = partial(shutil.copytree, ignore=shutil.ignore_patterns("__pycache__"))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="dist/kit")
@click.option("--part-size", type=click.FloatRange(0.01), default=60, metavar="MIB")
@click.option("--python", default="3.12", metavar="VERSION", help="That machine's.")
@click.option("--arch", type=click.Choice(["x86_64", "aarch64"]), default="x86_64")
@click.option(
    "--installed",
    type=click.File(encoding="utf-8-sig"),
    help="That machine's `pip freeze`. What it has is left out.",
)
@click.option("--backbone", "backbones", multiple=True, default=BACKBONES, help="Or none.")
@click.option("--dataset", "datasets", multiple=True, default=["office31"], help="Or none.")
@click.option("--data-dir", metavar="DIR", help="Default: KERAS_VDA_DATA, else the cache.")
def main(
    out: Path,
    part_size: float,
    python: str,
    arch: str,
    installed: Sequence[str] | None,
    backbones: Sequence[str],
    datasets: Sequence[str],
    data_dir: str | None,
) -> None:
    from keras_vda import InputError

    if out.exists() and any(out.iterdir()):
        raise click.UsageError(f"{out} is not empty. Choose another --out.")
    with tempfile.TemporaryDirectory() as scratch:
        content = Path(scratch, "content")
        copy_code(ROOT / "scripts", content / "scripts")
        try:
            for name in set(datasets) - {"none"}:
                add_dataset(name, data_dir, content / "data")
            for name in set(backbones) - {"none"}:
                add_weights(name, content / "weights")
            wheels = Wheels(content / "wheels", python, arch)
            requirements = wheels.gather()
        except (InputError, subprocess.CalledProcessError) as error:
            raise click.UsageError(str(error)) from error
        wheels.leave_out(installed or ())
        archive = Path(shutil.make_archive(str(content), "zip", content))
        parts = split(archive, out, int(part_size * 2**20))
    manifest = {"python": python, "arch": arch, "requirements": requirements, "parts": parts}
    (out / "kit.json").write_text(json.dumps(manifest, indent=2) + "\n")
    shutil.copy(ROOT / "scripts" / "run_kit.py", out)
    size = sum(file.stat().st_size for file in out.iterdir()) / 2**20
    print(f"Wrote {len(parts)} parts, {size:.0f} MiB. There, run: python3 {out.name}/run_kit.py")


class Wheels:
    """A folder of wheels for another machine."""

    def __init__(self, folder: Path, python: str, arch: str) -> None:
        self.folder = folder
        self.markers = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
        self.markers |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
        self.markers["platform_machine"] = arch
        tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(NEWEST_GLIBC, 4, -1))]
        self.target = [f"--platform={tag}_{arch}" for tag in tags]
        self.target += [f"--python-version={python}", "--only-binary=:all:", f"--dest={folder}"]

    def gather(self) -> list[str]:
        """Returns what must be installed beside the wheels of `ALONE`."""
        with tempfile.TemporaryDirectory() as clean:  # an old build folder would add stale files
            for name in SOURCES:
                copy_code(ROOT / name, Path(clean, name))
            for name in ("pyproject.toml", "README.md"):
                shutil.copy(ROOT / name, clean)
            pip("wheel", "--no-deps", f"--wheel-dir={self.folder}", clean)
        alone = [str(each) for each in self.needs() if each.name in ALONE]
        pip("download", *self.target, "--no-deps", "pip", *alone)
        direct = sorted({str(each) for each in self.needs() if each.name not in ALONE})
        missing = direct
        while missing:  # pip goes by this machine's markers, and may miss what that one needs
            pip("download", *self.target, *direct, *missing)
            missing = [str(each) for each in self.needs() if each.name not in self.files()]
        return direct

    def leave_out(self, installed: Sequence[str]) -> None:
        """Takes lines such as `numpy==2.5.2`, or names alone, which count as new enough."""
        needs, files = self.needs(), self.files()
        for line in installed:
            if match := re.fullmatch(r"([\w.-]+)(?:==(\S+))?", line.strip()):
                name, version = canonicalize_name(match[1]), match[2]
                ranges = [each.specifier for each in needs if each.name == name]
                suffices = not version or all(version in each for each in ranges)
                if suffices and name in files and name not in (*ALONE, "pip"):
                    files.pop(name).unlink()

    def files(self) -> dict[str, Path]:
        return {
            canonicalize_name(file.name.partition("-")[0]): file
            for file in self.folder.glob("*.whl")
        }

    def needs(self) -> list[Requirement]:
        """What the wheels require on that machine, less TensorFlow and its add-ons."""
        found = []
        for file in self.files().values():
            (package,) = metadata.distributions(path=[str(file)])
            for each in map(Requirement, package.requires or ()):
                applies = not each.marker or each.marker.evaluate(self.markers)
                each.name, each.marker = canonicalize_name(each.name), None
                if applies and not each.name.startswith("tensorflow"):
                    found.append(each)
        return found


def add_weights(name: str, folder: Path) -> None:
    """In the layout of the hub's cache, so that the backbone keeps its name."""
    from huggingface_hub.constants import HF_HUB_CACHE

    from keras_vda import InputError, networks

    address = networks.BACKBONES.get(name, name)
    if not address.startswith("hf://"):
        raise InputError(f"Give --backbone an hf:// address or one of {list(networks.BACKBONES)}.")
    networks.load_backbone(name)  # downloads the files that loading reads
    entry = "--".join(["models", *address.removeprefix("hf://").split("/")])
    no_blobs = shutil.ignore_patterns("blobs")  # the links to them are copied as files
    shutil.copytree(Path(HF_HUB_CACHE, entry), folder / entry, ignore=no_blobs)


def add_dataset(name: str, data_dir: str | None, folder: Path) -> None:
    from keras_vda.data.benchmarks.catalogue import BENCHMARKS
    from keras_vda.data.benchmarks.files import BenchmarkFiles
    from keras_vda.errors import check_choice
    from keras_vda_launcher.locations import data_folder

    check_choice("data set", name, BENCHMARKS)
    files = BenchmarkFiles(BENCHMARKS[name], data_folder(data_dir), print)
    files.fetch(files.benchmark.domains.values())
    shutil.copytree(files.home, folder / name, copy_function=shutil.copyfile)


def split(archive: Path, out: Path, size: int) -> dict[str, str]:
    """Returns each part's name and SHA-256."""
    out.mkdir(parents=True, exist_ok=True)
    parts = {}
    with archive.open("rb") as file:
        for number, part in enumerate(iter(partial(file.read, size), b""), 1):
            (out / (name := f"kit.zip.{number:03}")).write_bytes(part)
            parts[name] = hashlib.sha256(part).hexdigest()
    return parts


def pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    main()

"""Times keras_vda against plain PyTorch and skada, in turn, on the same generated work."""

import importlib.util
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from speed.commands import default_runs, whole_runs
from speed.measuring import CASES, COMPILED, PLAIN, SKADA, STOCK, UNTUNED, Timing, measure
from speed.workload import Workload

from keras_vda_launcher.backends import BACKENDS, installed_backends
from keras_vda_launcher.gpus import has_gpu_driver

# The papers' batches on a GPU; on a CPU each round would take minutes.
ON_GPU = {"mcc_batch": 36, "fixbi_batch": 32, "steps": 25, "input_steps": 25}
ON_GPU |= {"extracted": 2048, "files": 2048}
ON_CPU = {"mcc_batch": 8, "fixbi_batch": 4, "steps": 1, "input_steps": 4}
ON_CPU |= {"extracted": 32, "files": 64}
HEADER = ("Case", "Contender", "Median, ms", "Range", "First round, s more", "Peak GB", "GPU busy")


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Three rounds, and none of the long compilations.")
@click.option("--json", "as_json", is_flag=True, help="End with all figures as one line of JSON.")
@click.option("--backend", "backends", multiple=True, type=click.Choice(BACKENDS))
@click.option("--case", "cases", multiple=True, type=click.Choice([*CASES, "whole_runs"]))
@click.option(
    "--release",
    type=click.Path(exists=True, path_type=Path),
    help="Only time the default commands, with real weights, against this checkout of a release.",
)
def main(
    quick: bool, as_json: bool, backends: Sequence[str], cases: Sequence[str], release: Path | None
) -> None:
    backends = backends or installed_backends()
    steady = [case for case in CASES if case in cases or not cases]
    on_gpu = has_gpu_driver()
    plans = dict.fromkeys(backends, steady + [STOCK[c] for c in steady if c in STOCK and not quick])
    if _installed("torch"):
        further = [UNTUNED] * on_gpu + [COMPILED] * (not quick)
        plans[PLAIN] = steady + further * ("mcc_step" in steady)
    else:
        print('There is no peer to compare with. For them: pip install ".[benchmark]"')
    if quick and not on_gpu and "jax" in backends[1:]:  # it compiles for minutes, and comes last
        plans["jax"] = [case for case in steady if not case.endswith("_step")]
    if "head_training" in steady and _installed("skada") and _installed("skorch"):
        plans[SKADA] = ["head_training"]

    with tempfile.TemporaryDirectory() as folder:
        work = Workload(folder, rounds=3 if quick else 7, **(ON_GPU if on_gpu else ON_CPU))
        if release:
            print("| Command | Ours, s | The other, s | Ratio |\n|---|---|---|---|")
            for title, ours, theirs in default_runs(release, work):
                print(_row([title, ours, theirs, f"{ours / theirs:.2f}"]), flush=True)
            return
        work.write_images()
        timings = []
        print(_row(HEADER), _row(["---"] * len(HEADER)), sep="\n")
        for contender in filter(plans.get, plans):
            for timing in measure(contender, plans[contender], work):
                print(_row(_cells(timing)), flush=True)
                timings.append(timing)
        figures = _ratios(timings)
        if not cases or "whole_runs" in cases:
            timed = backends[:1] if quick else backends
            figures["seconds"] = {backend: whole_runs(backend, work) for backend in timed}

    for name, values in figures.items():
        print(f"\n{name}:", *(f"  {key}: {value}" for key, value in values.items()), sep="\n")
    if as_json:
        print(json.dumps(figures | {"timings": [timing._asdict() for timing in timings]}))


def _ratios(timings: list[Timing]) -> dict[str, Any]:
    """Our time on the fastest backend, over each peer's."""
    ours: dict[str, float] = {}
    for each in timings:
        if each.contender in BACKENDS:
            ours[each.case] = min(each.median, ours.get(each.case, each.median))
    ratios: dict[str, dict[str, float]] = {"time_ratios": {}}
    for each in timings:
        if each.contender not in BACKENDS:
            case = "mcc_step" if each.case in (UNTUNED, COMPILED) else each.case
            peer = "skada_" * (each.contender == SKADA) + each.case.removesuffix(case)
            ratios.setdefault(f"{peer}time_ratios", {})[case] = round(ours[case] / each.median, 3)
    return ratios


def _cells(t: Timing) -> list[object]:
    spread, busy = f"{t.fastest:.4g} to {t.slowest:.4g}", "" if t.gpu_busy is None else t.gpu_busy
    return [t.case, t.contender, f"{t.median:.4g}", spread, t.first_round_extra_s, t.peak_gb, busy]


def _row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


if __name__ == "__main__":
    main()

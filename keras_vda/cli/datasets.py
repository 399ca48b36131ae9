"""`keras-vda datasets`"""

from keras_vda.data.benchmarks.catalogue import BENCHMARKS, find_benchmark
from keras_vda.data.benchmarks.files import BenchmarkFiles
from keras_vda.errors import InputError
from keras_vda.training.progress import ConsoleProgress
from keras_vda_launcher.locations import data_folder


def main(action: str, names: tuple[str, ...], data_dir: str | None) -> None:
    console, folder = ConsoleProgress(), data_folder(data_dir)
    if action == "fetch" and not names:
        raise InputError(f"Say which to fetch: {', '.join(BENCHMARKS)}.")
    faults = []
    for benchmark in [find_benchmark(name) for name in names] or BENCHMARKS.values():
        files = BenchmarkFiles(benchmark, folder, console.note)
        domains = list(benchmark.domains.values())
        if action == "list":
            _describe(files, console)
        elif names or any(map(files.is_present, domains)):
            if action == "fetch":
                files.fetch(domains)
            own = [fault for name in domains for fault in files.faults(name)]
            faults += [f"{benchmark.title}: {fault}." for fault in own]
            if not own:
                console.note(f"{benchmark.title} in {files.home} has all its images.")
        else:
            console.note(f"{benchmark.title} is not in {folder}.")
    if faults:
        raise InputError("\n".join(faults))


def _describe(files: BenchmarkFiles, console: ConsoleProgress) -> None:
    benchmark = files.benchmark
    console.note(f"{benchmark.name}: {benchmark.title}, {benchmark.classes} classes, {files.home}")
    for initial, name in benchmark.domains.items():
        images = benchmark.sizes[name] + benchmark.test_sizes.get(name, 0)
        state = "present" if files.is_present(name) else "absent"
        console.note(f"  {initial}  {name:<12}{images:>8,} images  {state}")
    console.note(f"  {benchmark.home_page}\n  Terms: {benchmark.terms}.\n")

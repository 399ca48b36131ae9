"""`keras-vda list`"""

from keras_vda.data.benchmarks.catalogue import BENCHMARKS
from keras_vda.methods import METHODS
from keras_vda.methods.registry import method_arguments
from keras_vda.methods.regularizers import REGULARIZERS
from keras_vda.networks import BACKBONES
from keras_vda.selection import SCORES
from keras_vda.studies.figures import FIGURES
from keras_vda.studies.variants import SETS
from keras_vda.training.plan import AUTO
from keras_vda_launcher.settings import ModelSettings, StageSettings


def main() -> None:
    print("Methods (--method), with their own settings (--set):")
    print(f"  {AUTO:<14}the default")
    for name in METHODS:
        print(f"  {name:<14}{', '.join(method_arguments(name))}")
    print("\nRegularizers (as in --method cdan+mcc), with their settings:")
    for name in REGULARIZERS:
        own = [key for key in method_arguments(f"source-only+{name}") if key.startswith(name)]
        print(f"  {name:<14}{', '.join(own)}")
    for title, group in (("the whole run", ModelSettings), ("every stage", StageSettings)):
        print(f"\nSettings of {title} (--set):")
        for name, about in group.about().items():
            print(f"  {name:<14}{about.help}")
    print(f"\nLabel-free scores (--select, --objective):\n  {', '.join(SCORES)}; in a search, ensv")
    print(f"\nRows of `table` (--rows):\n  {', '.join(SETS)}")
    print(f"\nFigures of `figures`:\n  {', '.join(FIGURES)}")
    print("\nBackbones (--backbone), of which + joins several:")
    for name, address in BACKBONES.items():
        print(f"  {name:<22}{address}")
    print("\nBenchmarks (--dataset), with their domains (--task):")
    for name, benchmark in BENCHMARKS.items():
        print(f"  {name:<14}{', '.join(f'{k} {v}' for k, v in benchmark.domains.items())}")

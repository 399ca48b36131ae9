"""Every setting, once. Flags, config files, keywords and `config.json` all come from here.

A setting's class is its scope. A default is that of the fast recipe; `keras_vda.training.recipes`
has what the others change.
"""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PlainValidator, field_validator

from keras_vda_launcher.errors import InputError, check_choice
from keras_vda_launcher.fields import (
    LOWER_CASE,
    About,
    Count,
    Domains,
    Group,
    Location,
    Name,
    NonNegative,
    Positive,
    as_list,
)
from keras_vda_launcher.shares import stated_shares
from keras_vda_launcher.spaces import Space

# What `config.json` records besides settings.
RECORDS = ("format_version", "versions", "data", "baseline_digest")
# These are recorded when a run starts. They do not name it.
DERIVED = (
    "backbone_digest",
    "architecture_digest",
    "pixel_scales",
    "class_numbers",
    "unknown_images",
    "labelled_images",
    "machine",
)
SCENARIOS = (
    "closed",
    "partial",
    "open",
    "universal",
    "multi-source",
    "multi-target",
    "multi-source-partial",
    "multi-target-partial",
)
EVERY_STAGE = ("steps", "batch_size")  # the others reach only the method's own stages
NETWORK = ("backbone", "image_size", "view", "head_style", "bottleneck")  # a later run takes these


class DataSettings(Group, frozen=True):
    """Which images: the user's own domains, or a benchmark's task."""

    source: Annotated[
        Domains,
        About("Labelled images. Repeatable.", "DOMAIN", is_path=True),
    ] = []
    target: Annotated[
        Domains,
        About("Images to adapt to. Repeatable.", "DOMAIN", is_path=True),
    ] = []
    target_val: Annotated[
        Domains,
        About(
            "A few labelled target images, used only to judge whether adaptation helped.",
            "DOMAIN",
            is_path=True,
        ),
    ] = []
    target_labels: Annotated[
        Domains,
        About(
            "Labelled target images to train on, such as the labels.csv of `keras-vda label`.",
            "DOMAIN",
            is_path=True,
        ),
    ] = []
    target_shares: Annotated[
        Annotated[list[str], BeforeValidator(stated_shares)],
        About(
            "Roughly how much of the target a class is, such as intact=95%. Repeatable. Or: even.",
            "CLASS=SHARE",
        ),
    ] = []
    class_names: Annotated[
        Annotated[list[str], BeforeValidator(list)] | None,
        About("What the numbered labels of data in memory stand for."),
    ] = None
    descriptions: Annotated[
        Location | None,
        About(
            "Rows of a class and what it looks like, for auto to use in place of the class's name.",
            "FILE",
            is_path=True,
        ),
    ] = None
    root: Annotated[
        Location | None,
        About(
            "Where the images of a list are, if not where it says.",
            "DIR",
            identity=False,
            is_path=True,
        ),
    ] = None
    label_column: Annotated[
        str | None, About("The column of a table that has the classes.", "NAME", identity=False)
    ] = None
    path_column: Annotated[
        str | None, About("The column of a table that has the images.", "NAME", identity=False)
    ] = None
    allow_class: Annotated[
        Annotated[list[str], BeforeValidator(lambda names: [*map(str, as_list(names))])],
        About("A class that looks like a missing label, such as NA. Repeatable.", "NAME", False),
    ] = []
    strict: Annotated[
        bool,
        About("Refuse unreadable images, not skip them.", "", identity=False),
    ] = False
    task: Annotated[
        str | None,
        About("A benchmark's task, instead of --source and --target.", "A-W"),
    ] = None
    partial: Annotated[bool, About("The task's partial label set.", "")] = False
    open_split: Annotated[
        Annotated[Literal["open", "universal"], LOWER_CASE] | None,
        About("The task with classes that only the target has; or with some only in each.", ""),
    ] = None
    dataset: Annotated[
        str | None,
        About("office31 (default), officehome, visda2017 or domainnet.", "NAME"),
    ] = None
    data_dir: Annotated[
        Location | None,
        About(
            "Holds the benchmarks. Default: KERAS_VDA_DATA, else the cache.",
            "DIR",
            identity=False,
            is_path=True,
        ),
    ] = None


class MethodSettings(Group, frozen=True):
    """Which stages a run has."""

    method: Annotated[
        Name,
        About(
            "auto (default; mcc in a search), mcc, fixbi, cdan+mcc, ...; see `keras-vda list`.",
            "NAME",
        ),
    ] = "auto"
    recipe: Annotated[
        Literal["fast", "finetune", "paper"],
        LOWER_CASE,
        About(
            "Frozen backbone; that, then training on pixels; or the papers' settings. Default: "
            "paper for a benchmark on a GPU, otherwise fast.",
            "",
        ),
    ] = "fast"
    preset: Annotated[
        Name | None, About("mcc: tllib or official. fixbi: official or paper.", "NAME")
    ] = None
    baseline: Annotated[
        Location | None, About("What fixbi starts from.", "METHOD|RUN", is_path=True)
    ] = None
    closed_set: Annotated[
        bool, About("Never answer (unknown): every image is of a source class.", "")
    ] = False


class ModelSettings(Group, frozen=True):
    """What all the stages of a run share."""

    seed: Annotated[int, Field(ge=0, lt=2**31), About("Default: 0.", "N")] = 0
    source_val: Annotated[
        NonNegative,
        Field(le=0.9),
        About(
            "Hold out this share of the source for label-free scores; 0 trains on all of it. "
            "Default: 0.1 in a search or if --select needs it, otherwise 0.",
            "SHARE",
        ),
    ] = 0.0
    backbone: Annotated[  # in Python, also a Keras model
        Any,
        About("A name, hf:// address, folder or .keras file.", "NAME", is_path=True),
    ] = "dinov2-small"
    image_size: Annotated[Count, About("Default: 224.", "PIXELS")] = 224
    view: Annotated[Name, About("How an image to classify becomes a square.")] = "square"
    head_style: Annotated[Name, About("Whose head: tllib or official.")] = "tllib"
    bottleneck: Annotated[int, About("The width of the head's hidden layer.")] = 256
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"],
        LOWER_CASE,
        About(
            "Of the backbone. Default: float32, or 16 bits when a GPU that has them trains it.", ""
        ),
    ] = "float32"


class StageSettings(Group, frozen=True, extra="allow"):
    """How one stage trains. Any other name is taken for an argument of its method."""

    steps: Annotated[Count, About("The length of each stage.", "N")] = 1500
    batch_size: Annotated[
        Count,
        Field(ge=2),
        About("Images from each side in a step.", "N"),
    ] = 36
    learning_rate: Annotated[
        Positive, About("The head's rate; with FixBi, in its own stage only.", "RATE")
    ] = 0.01
    schedule: Annotated[Name, About("How the rate decays.")] = "inverse"
    optimizer: Annotated[Literal["sgd", "adam"], LOWER_CASE, About("The papers', or Adam.")] = "sgd"
    nesterov: Annotated[bool, About("Whether SGD's momentum looks ahead.")] = True
    weight_decay: Annotated[NonNegative, About("Added to the gradient, as in PyTorch.")] = 1e-3
    backbone_rate: Annotated[
        NonNegative, About("The backbone's rate, as a share of the head's.", "SHARE")
    ] = 0.0
    clip_norm: Annotated[Positive | None, About("The gradient's greatest length.")] = None
    augmentation: Annotated[Name | None, About("The view of training images.")] = None
    select: Annotated[
        str | None,
        About(
            "Keep the checkpoint with the best label-free score, such as auto_agreement.",
            "SCORE",
        ),
    ] = None


class OutputSettings(Group, frozen=True):
    """Where a command works. These are not stored as settings."""

    out: Annotated[
        Location | None, About("The directory to write. Default: one under runs/.", "DIR")
    ] = None
    overwrite: Annotated[
        bool, About("Replace what is in --out, once the new result is finished.", "")
    ] = False
    cache_dir: Annotated[
        Location | None, About("Default: KERAS_VDA_CACHE, else the user's cache.", "DIR")
    ] = None
    backend: Annotated[
        Annotated[Literal["tensorflow", "jax", "torch"], LOWER_CASE] | None,
        About(
            "Default: KERAS_BACKEND, else the first installed one that can use the GPU, or any.", ""
        ),
    ] = None


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """A stored `config.json` or `search.json` in today's form."""
    if "format_version" not in config:
        return config
    stages = config.get("stages") or {}
    if "mcc-strong" in stages:  # `auto` had stages of MCC, and knew no unknown class
        stages = {name: own for name, own in stages.items() if not name.startswith("mcc")}
        config = config | {"closed_set": True}
    trains_backbone = config.get("backbone_rate") or config.get("augmentation")
    if config.get("method") in ("auto", "adapt") and not trains_backbone:  # it trained a head
        stages = {name: own for name, own in stages.items() if name.startswith("finetune")}
        config = {
            k: v for k, v in config.items() if k not in (*StageSettings.about(), "joint_pass")
        }
    # A setting that is not stored has its default, as it had before it existed.
    of_stage = {"optimizer": "sgd"}
    groups = DataSettings(), MethodSettings(), ModelSettings()
    defaults = {name: value for group in groups for name, value in group}
    stages = {name: of_stage | own for name, own in stages.items()}
    return defaults | (of_stage if "steps" in config else {}) | config | {"stages": stages}


class Settings(
    OutputSettings,
    StageSettings,
    ModelSettings,
    MethodSettings,
    DataSettings,
    frozen=True,
    extra="allow",
):
    """All that a user can ask for. It takes the content of a `config.json` too.

    Attributes:
        stages: Settings for single stages, by their names.
        from_run: They come from a stored run, which states every setting.
    """

    stages: dict[str, StageSettings] = {}
    from_run: bool = False

    def __init__(self, **values: Any) -> None:
        if "parent_digest" in values:
            raise InputError(f"That run was made by `{values['method']}`. Repeat that command.")
        if "format_version" in values:
            values = {"from_run": True} | migrated(values)
        values = {k: v for k, v in values.items() if k not in RECORDS + DERIVED}
        super().__init__(**values)


class TrainSettings(Settings, frozen=True):
    devices: Annotated[
        int | str | None,
        About("Divide each batch among this machine's GPUs. Default: 1.", "N|all"),
    ] = None
    tensorboard: Annotated[bool, About("Also log to the run's tensorboard/.", "")] = False

    @field_validator("devices")
    @classmethod
    def _count_or_all(cls, devices: int | str | None) -> int | str | None:
        if devices in (None, "all"):
            return devices
        if not str(devices).isdecimal() or not int(str(devices)):
            raise ValueError("should be all or a number of 1 or more")
        return int(str(devices))


class _Subset(Settings, frozen=True):
    """For a command that takes most of its settings from a finished run."""

    TAKES: ClassVar[tuple[str, ...]]

    def model_post_init(self, context: Any) -> None:
        for name in self.given:
            check_choice("setting", name, self.TAKES)


class AdaptSettings(_Subset, frozen=True):
    TAKES = (
        *("target", "target_val", "target_labels", "target_shares", "root", "strict"),
        *("label_column", "path_column", "allow_class"),
        *("closed_set", "seed", "steps", *OutputSettings.about()),
    )


class DistillSettings(_Subset, frozen=True):
    TAKES = ("target", "backbone", "image_size", "steps", "seed", *OutputSettings.about())

    target: Annotated[
        Domains, About("Images to learn from. Default: the run's target.", "DOMAIN")
    ] = []
    backbone: Annotated[
        Location, About("The student's, as in `train`. Default: mobilenetv2.", "NAME")
    ] = "mobilenetv2"


class LabelSettings(_Subset, frozen=True):
    TAKES = ("count", "random", "target", "seed", "out", "cache_dir", "backend")

    count: Annotated[Count, About("How many images. Default: 30.", "N")] = 30
    random: Annotated[
        bool, About("Draw a sample for `evaluate`, not the images that teach most.", "")
    ] = False
    target: Annotated[
        Domains, About("Choose among these images. Default: the run's target.", "DOMAIN")
    ] = []
    out: Annotated[
        Location | None, About("The folder to write. Default: one beside RUN.", "DIR")
    ] = None


class SearchSettings(Settings, frozen=True):
    trials: Annotated[Count, About("Default: 20. May be raised later.", "N")] = 20
    tuner: Annotated[
        Literal["bayesian", "random", "hyperband", "grid"],
        LOWER_CASE,
        About("Default: bayesian.", ""),
    ] = "bayesian"
    objective: Annotated[str | None, About("What chooses; see `keras-vda list`.", "SCORE")] = None
    space: Annotated[
        Space, PlainValidator(Space.read), About("Ranges that replace the method's own.")
    ] = Space({})
    workers: Annotated[Count, About("Trials at a time, one to a GPU.", "N")] = 1

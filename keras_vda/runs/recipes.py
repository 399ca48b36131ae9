"""The recipes, as data. `docs/recipes.md` explains them."""

from dataclasses import dataclass, field

from keras_vda.common import Config


@dataclass(frozen=True)
class Recipe:
    """Settings in layers: `shared`, then a method's, then those of the method's preset.

    A setting named `x_share` gives the method's argument `x_steps` as a share of its stage.
    """

    shared: Config
    methods: dict[str, Config] = field(default_factory=dict)
    presets: dict[tuple[str, str], Config] = field(default_factory=dict)

    def settings(self, method: str, preset: str | None) -> Config:
        own = self.methods.get(method, {})
        return self.shared | own | self.presets.get((method, preset or ""), {})


PRESETS = {"mcc": ("tllib", "official"), "fixbi": ("official", "paper")}  # the default first

# The MCC authors' head and their pass for each domain.
_OFFICIAL_MCC = {"head_style": "official", "bottleneck": 256, "joint_pass": False}

PAPER = Recipe(
    # TLlib's Office-31 recipe for MCC. Source-only shares it, so that only the loss differs.
    shared={
        "backbone": "resnet50-tv",
        "image_size": 224,
        "view": "center-crop",
        "head_style": "tllib",
        "bottleneck": 1024,
        "augmentation": "random-resized-crop",
        "steps": 10_000,
        "batch_size": 36,
        "learning_rate": 0.005,
        "schedule": "inverse",
        "nesterov": True,
        "weight_decay": 1e-3,
        "backbone_rate": 0.1,
        "clip_norm": None,
        "select": None,
    },
    methods={
        # TLlib's DANN. MSTN's authors used the same rate and schedule on AlexNet.
        **{
            method: {
                "bottleneck": 256,
                "steps": 20_000,
                "batch_size": 32,
                "learning_rate": 0.01,
                "ramp_share": 0.5,
            }
            for method in ("dann", "mstn")
        },
        # FixBi's released code, with the length that its author gives for Office-31.
        "fixbi": {
            "baseline": "mstn",
            "bottleneck": 256,
            "augmentation": "random-crop",
            "steps": None,
            "epochs": 200,  # of the shorter domain
            "warmup_share": 0.5,
            "batch_size": 32,
            "learning_rate": 0.001,
            "schedule": "constant",
            "nesterov": False,
            "weight_decay": 5e-4,
            "backbone_rate": 1.0,
        },
    },
    presets={
        ("mcc", "official"): _OFFICIAL_MCC
        | {"steps": 50_004, "batch_size": 28, "learning_rate": 0.003},
        ("fixbi", "paper"): {"schedule": "progress", "weight_decay": 5e-3},
    },
)

FAST = Recipe(
    # Ours: the papers' optimiser on a frozen backbone's features.
    shared=PAPER.shared
    | {
        "backbone": "dinov2-small",
        "view": "square",
        "bottleneck": 256,
        "augmentation": None,
        "steps": 1500,
        "learning_rate": 0.01,
        "backbone_rate": 0.0,
    },
    methods={
        "dann": {"ramp_share": 1.0},
        "mstn": {"ramp_share": 1.0},
        # The baseline is the best of the four in `docs/results.md`.
        "fixbi": {"baseline": "mcc", "steps": 1000, "learning_rate": 0.003, "warmup_share": 0.5},
    },
    presets={("mcc", "official"): _OFFICIAL_MCC},
)

FINETUNE = Recipe(
    # Ours: the stages that follow the fast ones. Clipping lets one rate suit every backbone.
    shared=FAST.shared
    | {
        "augmentation": "mild-crop",
        "steps": 500,
        "batch_size": 24,
        "learning_rate": 0.01,
        "schedule": "progress",
        "weight_decay": 1e-4,
        "backbone_rate": 0.1,
        "clip_norm": 1.0,
    },
    methods=FAST.methods
    | {"fixbi": FAST.methods["fixbi"] | {"steps": 200, "learning_rate": 0.001}},
    presets=FAST.presets,
)

RECIPES = {"fast": FAST, "paper": PAPER, "finetune": FINETUNE}

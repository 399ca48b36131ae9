"""The recipes, as data. `docs/runs.md` explains them."""

from dataclasses import dataclass, field

from keras_vda.methods.registry import split_name
from keras_vda.selection.evidence import AUTO_AGREEMENT, DEFAULT_SCORE
from keras_vda_launcher.settings import Settings


@dataclass(frozen=True)
class Recipe:
    """Settings in layers: `shared`, a method's, its preset's, its combination's, a benchmark's.

    A setting named `x_share` gives the method's argument `x_steps` as a share of its stage.
    """

    shared: Settings = field(default_factory=Settings)
    methods: dict[str, Settings] = field(default_factory=dict)
    presets: dict[tuple[str, str], Settings] = field(default_factory=dict)
    benchmarks: dict[str, "Recipe"] = field(default_factory=dict)

    def settings(self, name: str, preset: str | None, benchmark: tuple[str, ...] = ()) -> Settings:
        adjustments = [self.benchmarks[key] for key in benchmark if key in self.benchmarks]
        method = split_name(name)[0]
        layers: list[Settings | None] = []
        for recipe in (self, *adjustments):
            layers += [recipe.shared, recipe.methods.get(method)]
            layers.append(recipe.presets.get((method, preset or "")))
            if name != method:
                layers.append(recipe.methods.get(name))
        return Settings.of(*filter(None, layers))


def _each(methods: tuple[str, ...], settings: Settings) -> dict[str, Settings]:
    return dict.fromkeys(methods, settings)


ADVERSARIAL = ("dann", "cdan", "cdan+e", "mstn")
LIKE_MCC = ("source-only", "minent", "mcc")  # they share a recipe, so that only the loss differs
PRESETS = {"mcc": ("tllib", "official"), "fixbi": ("official", "paper")}  # the default first

# The MCC authors' head and their pass for each domain.
_OFFICIAL_MCC = Settings(head_style="official", bottleneck=256, joint_pass=False)

# TLlib's settings for each benchmark where they differ from Office-31's, and both papers' own.
_OFFICE_HOME = Recipe(
    methods=_each(LIKE_MCC, Settings(bottleneck=2048, steps=30_000))
    | _each(ADVERSARIAL, Settings(steps=30_000, ramp_share=1 / 3))
    | {
        "pada": Settings(steps=30_000, ramp_share=1 / 3, class_temperature=0.01),
        "mdd": Settings(bottleneck=2048, rival_width=2048, steps=30_000, ramp_share=1 / 3),
        "mcd": Settings(weight=30.0),
    },
    # The official script's defaults; its authors publish no command for Office-Home or DomainNet.
    presets={("mcc", "official"): Settings(bottleneck=256, steps=50_004, learning_rate=0.01)},
)
_VISDA = Recipe(
    shared=Settings(backbone="resnet101-tv", augmentation="center-crop-flip"),
    methods=_each(LIKE_MCC, Settings(bottleneck=256, steps=30_000, learning_rate=0.002))
    | _each(ADVERSARIAL, Settings(steps=30_000, ramp_share=1 / 3))
    | {
        "mdd": Settings(steps=30_000, ramp_share=1 / 3, batch_size=36),
        "afn": Settings(growth=0.3, batch_size=36),
        "mcd": Settings(weight=1.0),
        "fixbi": Settings(
            augmentation="random-crop",
            epochs=25,
            warmup_share=0.4,
            learning_rate=1e-4,
        ),
    },
    presets={
        ("mcc", "tllib"): Settings(temperature=3.0),
        ("mcc", "official"): Settings(
            temperature=3.0,
            steps=10_004,
            batch_size=36,
            learning_rate=0.003,
        ),
    },
)
_OFFICIAL_DOMAINNET = _OFFICE_HOME.presets["mcc", "official"] | Settings(batch_size=28)
_DOMAINNET = Recipe(
    shared=Settings(backbone="resnet101-tv"),
    methods=_each(LIKE_MCC, Settings(bottleneck=2048, steps=75_000, batch_size=32))
    | _each(("cdan", "cdan+e"), Settings(bottleneck=1024, random_width=51_200))
    # FixBi's paper has no DomainNet; this is its recipe for VisDA, which is as large.
    | {"fixbi": _VISDA.methods["fixbi"]},
    presets={
        ("mcc", "tllib"): Settings(temperature=2.0, weight=10.0),
        ("mcc", "official"): _OFFICIAL_DOMAINNET,
    },
)
_DOMAINNET_MULTI_SOURCE = Recipe(
    methods=_each(LIKE_MCC, Settings(steps=200_000, batch_size=36)),
    presets={
        ("mcc", "tllib"): Settings(temperature=2.5, weight=1.0),
        ("mcc", "official"): _OFFICIAL_DOMAINNET,
    },
)

_LIKE_DANN = Settings(bottleneck=256, steps=20_000, batch_size=32, ramp_share=0.5)
_SHORT = Settings(bottleneck=256, steps=10_000, batch_size=32, weight_decay=5e-4)
_CONSTANT = _SHORT | Settings(
    learning_rate=0.001,
    backbone_rate=1.0,
    schedule="constant",
    nesterov=False,
)

PAPER = Recipe(
    # TLlib's Office-31 recipe for MCC.
    shared=Settings(
        backbone="resnet50-tv",
        image_size=224,
        view="center-crop",
        head_style="tllib",
        bottleneck=1024,
        augmentation="random-resized-crop",
        steps=10_000,
        batch_size=36,
        learning_rate=0.005,
        schedule="inverse",
        nesterov=True,
        weight_decay=1e-3,
        backbone_rate=0.1,
    ),
    methods={
        # TLlib's. MSTN's authors used DANN's rate and schedule, on AlexNet.
        **_each(ADVERSARIAL, _LIKE_DANN | Settings(learning_rate=0.01)),
        **_each(("dan", "jan"), _SHORT | Settings(learning_rate=0.003, schedule="slow-inverse")),
        "pada": _LIKE_DANN | Settings(learning_rate=0.002, batch_size=36),
        "mdd": _LIKE_DANN
        | Settings(
            bottleneck=1024,
            learning_rate=0.004,
            schedule="slow-inverse",
            weight_decay=5e-4,
        ),
        "afn": _CONSTANT | Settings(bottleneck=1000, augmentation="random-crop"),
        "mcd": _CONSTANT | Settings(bottleneck=1024),
        "dann+bsp": Settings(learning_rate=0.003),
        "afn+mcc": Settings(mcc_temperature=3.0),  # the MCC paper's first author's advice
        # FixBi's released code, with the length that its author gives for Office-31.
        "fixbi": Settings(
            baseline="mstn",
            bottleneck=256,
            augmentation="random-crop",
            epochs=200,  # of the shorter domain
            warmup_share=0.5,
            batch_size=32,
            learning_rate=0.001,
            schedule="constant",
            nesterov=False,
            weight_decay=5e-4,
            backbone_rate=1.0,
            predict_with="ensemble",
        ),
    },
    presets={
        ("mcc", "official"): _OFFICIAL_MCC
        | Settings(steps=50_004, batch_size=28, learning_rate=0.003),
        ("fixbi", "paper"): Settings(schedule="progress", weight_decay=5e-3),
    },
    benchmarks={
        "officehome": _OFFICE_HOME,
        "visda2017": _VISDA,
        "domainnet": _DOMAINNET,
        "domainnet multi-source": _DOMAINNET_MULTI_SOURCE,
    },
)

_NARROW = Settings(ramp_share=1.0, discriminator_width=256)

FAST = Recipe(
    # Ours: the papers' optimiser on a frozen backbone's features, with the defaults of `Settings`.
    # They select, since most methods spread an uneven target the more the longer they train.
    shared=Settings(select=AUTO_AGREEMENT),
    methods={
        "source-only": Settings(select=None),
        # The helper networks are as narrow as the head.
        "dann": _NARROW | Settings(weight=0.2),  # the paper's 1 overwhelms a small head
        "mstn": _NARROW,
        **_each(("cdan", "cdan+e"), _NARROW | Settings(random_width=1024)),
        "pada": _NARROW | Settings(refresh_share=0.1),
        "mdd": Settings(ramp_share=1.0, rival_width=256),
        # Six updates a step. At TLlib's weight of 10 it ends far below source-only.
        "mcd": Settings(rival_width=256, steps=500, weight=1.0, learning_rate=0.003),
        # The baseline is the best of the four in `docs/results.md`.
        "fixbi": Settings(
            baseline="mcc",
            steps=1000,
            learning_rate=0.003,
            warmup_share=0.5,
            predict_with="ensemble",
        ),
    },
    presets={("mcc", "official"): _OFFICIAL_MCC},
)

FINETUNE = Recipe(
    # Ours: the stages that follow the fast ones. Clipping lets one rate suit every backbone.
    shared=Settings(
        select=DEFAULT_SCORE,  # a trained backbone may well know better than `auto`
        augmentation="mild-crop",
        steps=500,
        batch_size=24,
        learning_rate=0.01,
        schedule="progress",
        weight_decay=1e-4,
        backbone_rate=0.1,
        clip_norm=1.0,
    ),
    methods=FAST.methods
    | {
        # On the views that its start has fitted, it would only learn that model's labels again.
        "fixbi": FAST.methods["fixbi"]
        | Settings(steps=200, learning_rate=0.01, augmentation="strong", predict_with="all")
    },
    presets=FAST.presets,
)

# Ours: the rounds in which `auto`'s `finetune` trains its small network.
SELF_TRAINING = Recipe(
    Settings(
        augmentation="strong",
        steps=200,
        batch_size=16,
        optimizer="adam",
        learning_rate=0.001,
        schedule="cosine",
        weight_decay=0.0,
        backbone_rate=1.0,
    )
)

RECIPES = {"fast": FAST, "paper": PAPER, "finetune": FINETUNE}

"""Trains a plan's stages, for `train`, `auto`, `search` and `table`. It sees no target label."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import keras

from keras_vda.common import Array
from keras_vda.data.feeding.pairing import Pairs, pair
from keras_vda.data.feeding.rows import FileTable
from keras_vda.data.feeding.sides import Alternating
from keras_vda.data.tasks import TrainingData
from keras_vda.distribution.cluster import active_cluster
from keras_vda.networks import Classifier, build_head
from keras_vda.networks.heads import is_linear
from keras_vda.networks.surgery import clone
from keras_vda.training.checkpoints import read_state, write_state
from keras_vda.training.ensemble import Member, Trained, members_of
from keras_vda.training.fitting import StageFit
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import EARLIER_RUN, REFERENCE, Plan, Stage
from keras_vda.training.stepping import Stepper
from keras_vda.verdict import TELLING_DIFFERENCE


@dataclass
class Runner:
    """Trains each stage once, after the one that it starts from, or restores its checkpoint.

    Attributes:
        checkpoint: Gives the file of a stage.
        trained: The stages that have run, and any model from elsewhere, by name.
        log_dir: For TensorBoard.
        watch: Is shown a stage's model and its step at each candidate checkpoint.
    """

    plan: Plan
    predictor: Predictor
    checkpoint: Callable[[Plan, Stage], Path]
    trained: dict[str, Trained] = field(default_factory=dict)
    log_dir: Path | None = None
    watch: Callable[[Stage, Predictor, Trained, int], None] | None = None

    def train(
        self, name: str, data: TrainingData | None = None, backbone: keras.Model | None = None
    ) -> Trained:
        """`data` and `backbone` replace the run's, for this stage and those that lead to it."""
        if name not in self.trained:
            stage = self.plan.stage(name)
            backbone, head = backbone or self.predictor.extractor.pretrained, None
            if stage.starts_from:
                backbone, head = self.train(stage.starts_from, data, backbone).members[0]
            trained = self._fit(stage, backbone, head, self.predictor.on(data))
            self.trained[name] = self._unless_no_better(stage, trained)
        return self.trained[name]

    def for_plan(self, plan: Plan) -> "Runner":
        """A runner of a variant of this plan, which gets the earlier stages that they share."""
        own = self.plan
        same = [
            s.name for s in plan.stages[:-1] if plan.lineage(s) == own.lineage(own.stage(s.name))
        ]
        from_elsewhere = [name for name in self.trained if name == EARLIER_RUN]
        shared = {name: self.train(name) for name in from_elsewhere + same}
        return replace(self, plan=plan, trained=shared)

    def _unless_no_better(self, stage: Stage, trained: Trained) -> Trained:
        """A stage that selects must clearly outscore source-only and the model that it began as."""
        if not (name := stage.select) or stage.method == REFERENCE:
            return trained
        earlier = [self.trained[k] for k in (REFERENCE, stage.starts_from) if k in self.trained]

        def score(model: Trained) -> float:
            own = self.predictor.evidence(model).scores([name])[name]
            return own - TELLING_DIFFERENCE * (model is trained)

        best = max([*(each for each in earlier if each.frozen == stage.frozen), trained], key=score)
        return best if best is trained else trained._replace(members=best.members, selected_step=0)

    def _fit(
        self, stage: Stage, backbone: keras.Model, head: keras.Model | None, predictor: Predictor
    ) -> Trained:
        extractor, data = predictor.extractor, predictor.data
        data = data if stage.alternates else data.with_labelled_in_source()
        keras.utils.set_random_seed(self.plan.seed)
        method = stage.build_method(_network(stage, backbone, head, predictor))
        trained = Trained(members_of(method, backbone), stage.frozen)

        def judge(score: str) -> float:
            return predictor.evidence(trained).scores([score])[score]

        watch = None if stage.alternates else self.watch  # such a stage gives only features
        show = watch and partial(watch, stage, predictor, trained)
        pairs = _pairs(stage, backbone, predictor.on(data))
        checkpoint = self.checkpoint(self.plan, stage)
        coordinator = None if stage.alternates else extractor.coordinator(backbone)
        cluster = coordinator.cluster if coordinator else None
        fit = StageFit(stage, method, pairs, cluster, checkpoint, extractor.progress, judge, show)
        restored = fit.step
        if 0 < restored < stage.steps:
            extractor.progress.note(f"Resuming {stage.name} at step {restored}")
        with (
            coordinator.training(backbone, stage, data, read_state(method))
            if coordinator and restored < stage.steps
            else nullcontext()
        ):
            selected = fit.finish(self.log_dir and self.log_dir / stage.name)
        members = trained.members
        if extractor.policy and not stage.frozen:  # the result must also run well on a CPU
            exact = {body: clone(body, "float32") for body, _ in dict.fromkeys(members)}
            members = [Member(exact[body], head) for body, head in members]
        if not stage.frozen:
            for member in dict.fromkeys(members):
                extractor.remember(member.backbone)
        return Trained(members, stage.frozen, fit.history, restored, selected)


def train_as_worker(
    stage: Stage, backbone: keras.Model, state: list[Array], predictor: Predictor
) -> None:
    """Another process's part in a stage that the chief trains."""
    method = stage.build_method(_network(stage, backbone, None, predictor))
    stepper = Stepper(stage, method, _pairs(stage, backbone, predictor), active_cluster())
    write_state(method, state)
    stepper.take_steps()


def _network(
    stage: Stage, backbone: keras.Model, start: keras.Model | None, predictor: Predictor
) -> keras.Model:
    plan, classes = predictor.extractor.plan, predictor.data.num_classes
    style = "linear" if start and is_linear(start) else plan.head_style
    if stage.frozen:
        width = backbone.outputs[0].shape[-1]
        network = head = build_head(width, classes, plan.bottleneck, style)
    else:
        body = clone(backbone, predictor.extractor.policy)
        shape = plan.image_size, plan.bottleneck, style
        network = Classifier(body, classes, *shape, include_top=True)  # it is cut already
        head = network.head
    if start:
        head.set_weights(start.get_weights())
    return network


def _pairs(stage: Stage, backbone: keras.Model, predictor: Predictor) -> Pairs:
    data, plan = predictor.data, predictor.extractor.plan
    # A stage that goes on from another should not see the same batches again.
    seed = plan.seed * 2 + (stage.starts_from is not None)
    if stage.frozen:
        cache = predictor.extractor.filled(backbone, data.source + data.target, for_all=True)
        source = cache.table(data.source.digests, data.source_labels)
        return pair(source, cache.table(data.target.digests), stage.batch_size, seed=seed)
    view = stage.augmentation or plan.view
    source_files = FileTable(data.source.paths, data.source_labels, plan.image_size, view)
    if not stage.alternates:
        target_files = FileTable(data.target.paths, None, plan.image_size, view)
        return pair(source_files, target_files, stage.batch_size, seed=seed)
    labelled = FileTable(data.labelled.paths, data.given_labels, plan.image_size, view)
    # The method never looks at the target's side, so that is made as cheap as can be.
    unused = FileTable(data.target.paths[:1], None, plan.image_size, "center-crop-flip")
    pairs = pair(source_files, unused, stage.batch_size, seed=seed)
    pairs.source = Alternating([source_files, labelled], (seed, len(plan.lineage(stage))))
    return pairs

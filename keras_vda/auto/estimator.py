"""`auto` as a scikit-learn classifier."""

from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_vda.auto import explanation, tables
from keras_vda.auto.active_learning import POOL, most_informative
from keras_vda.auto.classifier import Classifier
from keras_vda.auto.decision import Decision, decide
from keras_vda.auto.embeddings import Embeddings, are_embeddings, classifier_for
from keras_vda.auto.few_labels import Given
from keras_vda.auto.inputs import Answers, as_labels, source_sample, target_rows, unknown_among
from keras_vda.auto.problem import Problem, logits_of
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import MAX_ROWS, Array, evenly_spaced, sample_with
from keras_vda.data.labels.shares import class_shares
from keras_vda.errors import InputError, check_choice, check_count

FLOATS = ["float64", "float32"]
MAX_CELLS = 10_000_000  # of a source, for a narrow one that has more than `MAX_ROWS` rows

Model = Callable[[Array], Array]  # from rows to their probabilities


class AutoClassifier(ClassifierMixin, BaseEstimator):
    """Learns a labelled source, and adapts to the unlabelled rows of a target.

    >>> X = np.r_[np.eye(2), np.eye(2), 2 * np.eye(2)]
    >>> AutoClassifier().fit(X, ["ok", "worn", "ok", "worn", -1, -1]).predict([[0, 3]]).tolist()
    ['worn']

    Args:
        closed_set: Every row is of a source class. Otherwise embeddings may be called unknown:
            -1 among numbers, and `"(unknown)"` among text.
        target_shares: `"even"`, or roughly how much of the target some classes are, such as
            `{"ok": 0.95}`.
        features: `"embeddings"` if they are a pretrained network's, and otherwise `"table"`.
            `"auto"` takes 192 or more continuous, correlated columns for embeddings.
        random_state: For the rows that stand in for the source in `adapt`.

    Attributes:
        classes_: Those of the source, then any that only `target_labels` had, and then unknown if
            it can answer that.
        transduction_: A label for each row that was fitted: its own, or else the predicted one.
        class_shares_: Of the target's predicted labels, in the order of `classes_`.
        class_share_intervals_: The two ends of each share's 80 % range.
        estimated_accuracy_: On the target, from 0 to 1. None unless the estimate was checked on
            such features, as it was for a default run's.
        estimated_interval_: Its 80 % range, or else (0, 1).
        verdict_: Whether adapting helped, in the words of a run's `verdict.result`.
        explanation_: That, and what else it found, in sentences.
        features_: `"table"` or `"embeddings"`.
    """

    # So that scikit-learn's routing, and with it skada's pipelines, passes these on unasked.
    __metadata_request__fit = {"sample_domain": True, "target_labels": True}

    def __init__(
        self,
        closed_set: bool = False,
        target_shares: Any = None,
        features: str | Embeddings = "auto",
        random_state: int = 0,
    ) -> None:
        self.closed_set = closed_set
        self.target_shares = target_shares
        self.features = features
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_domain: Any = None, target_labels: Any = None) -> Self:
        """Without a target row, it is a plain logistic regression.

        Args:
            y: The source's labels, and -1 on the target's rows.
            sample_domain: In place of those -1s, a number for each row: negative for a target.
            target_labels: Labels to learn for some target rows, as `{row: label}`; or as an entry
                for each row of `X`, which is -1 where there is none.
        """
        X, y = validate_data(self, X, y, dtype=FLOATS)
        is_target = target_rows(y, sample_domain)
        if is_target.all():
            raise InputError("Every row is the target's. Add labelled rows, or `adapt` a model.")
        own = as_labels(y[~is_target])
        if own.dtype == object and not all(isinstance(y, str) and y.strip() for y in own):
            raise InputError(
                "Unknown label type: a row has no label. Give -1 if it is the target's."
            )
        check_classification_targets(own)
        classes, labels = np.unique(own, return_inverse=True)
        if len(classes) < 2:
            raise InputError(
                f"The source has only one class, {classes.tolist()[0]!r}, and needs two. A label "
                "of -1 marks a target row, unless sample_domain says which rows those are."
            )
        embeddings = self._embeddings(X) if is_target.any() else None
        limit = MAX_ROWS if embeddings else max(MAX_ROWS, MAX_CELLS // X.shape[1])
        rows = source_sample(labels, limit)
        source, counts = X[np.flatnonzero(~is_target)[rows]], np.bincount(labels)
        self.statistics_ = ClassStatistics.of(source, labels[rows])._replace(counts=counts)
        self._adapt(source, labels[rows], classes, X, is_target, target_labels, embeddings)
        self.transduction_[~is_target] = own
        return self

    def adapt(self, X: Any, target_labels: Any = None, target_shares: Any = None) -> Self:
        """A new model for the rows of another target, which needs no row of the source.

        This one stays as it is. On a table it seldom gains without labels or shares. The
        arguments are those of `fit` and of the constructor.
        """
        check_is_fitted(self)
        validate_data(self, X, dtype=FLOATS, reset=False)
        features = self.features if isinstance(self.features, Embeddings) else self.features_
        new = clone(self).set_params(target_shares=target_shares, features=features)
        return new.fit_source_free(
            X, self.classes_, self.classifier_, self.statistics_, target_labels
        )

    def fit_source_free(
        self,
        X: Any,
        classes: Any,
        model: Model,
        statistics: ClassStatistics | None,
        target_labels: Any = None,
    ) -> Self:
        """Goes on from a `model` whose first columns are `classes`. All of `X` is the target.

        For embeddings it may be any function, and for a table it is a fit's `classifier_`.

        Rows drawn from `statistics` stand in for the source. Without any, they are those that the
        model implies, which fit any target: then nothing is called unknown, and the confidence
        is at most the model's.
        """
        X, classes = validate_data(self, X, dtype=FLOATS), as_labels(classes)
        embeddings, ceiling = self._embeddings(X), None
        if statistics is None:
            sample = X[evenly_spaced(len(X), MAX_ROWS)]
            probabilities = model(sample)
            statistics = ClassStatistics.implied(sample, probabilities[:, : len(classes)])
            ceiling = float(probabilities.max(axis=1).mean())
        taught, (source, labels) = statistics.classes, statistics.sample(self.random_state)
        self.statistics_ = statistics._replace(classes=np.arange(len(taught)))
        labels, is_target = np.searchsorted(taught, labels), np.ones(len(X), bool)

        old = (lambda rows: model(rows)[:, taught]) if embeddings else model

        self._adapt(
            source, labels, classes[taught], X, is_target, target_labels, embeddings, old, ceiling
        )
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.classifier_(validate_data(self, X, dtype=FLOATS, reset=False))

    def predict(self, X: Any) -> Array:
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    def choose_for_labelling(self, X: Any, count: int = 30) -> Array:
        """The places, among the target rows `X`, of those whose labels would teach most."""
        check_is_fitted(self)
        check_count("count", count)
        X = validate_data(self, X, dtype=FLOATS, reset=False)
        pool = evenly_spaced(len(X), max(POOL, count))
        probabilities = self.classifier_(X[pool])
        foreign = self.classes_[probabilities.argmax(axis=1)] == unknown_among(self.classes_)
        blocks = [self.classifier_.scaling(X[pool])]
        return pool[most_informative(blocks, probabilities, foreign, min(count, len(pool)))]

    def _embeddings(self, X: Array) -> Embeddings | None:
        if isinstance(self.features, Embeddings):
            if (width := sum(self.features.widths)) != X.shape[1]:
                raise InputError(f"These embeddings have {width} columns, and X has {X.shape[1]}.")
            return self.features
        check_choice("kind of features", self.features, ["auto", "table", "embeddings"])
        is_meant = self.features == "embeddings" or (self.features == "auto" and are_embeddings(X))
        return Embeddings(X.shape[1:]) if is_meant else None

    def _adapt(
        self,
        source: Array,
        labels: Array,
        classes: Array,
        X: Array,
        is_target: Array,
        target_labels: Any,
        embeddings: Embeddings | None,
        old: Model | None = None,
        ceiling: float | None = None,
    ) -> None:
        if self.closed_set not in (False, True):
            raise InputError(f"closed_set must be True or False; got {self.closed_set!r}.")
        closed_set = self.closed_set or ceiling is not None
        answers = Answers.of(classes, is_target, target_labels, self.target_shares, closed_set)
        given, counts = answers.given, self.statistics_.counts
        kept = sample_with(given.rows if given else np.empty(0, int), is_target.sum())
        target = X[np.flatnonzero(is_target)[kept]]
        given = given and given._replace(rows=np.searchsorted(kept, given.rows))
        shares = (
            np.full(len(classes), 1 / len(classes)) if counts is None else counts / counts.sum()
        )
        self.features_ = "embeddings" if embeddings else "table"
        self.decision_: Decision | None = None
        if embeddings:
            problem = Problem.of(
                source, labels, target, embeddings.widths, embeddings.texts(classes)
            )
            problem = problem._replace(source_shares=shares, stated_shares=answers.stated_shares)
            if old:
                found = np.r_[old(source), old(target)]
                foreign = (1 - found.sum(axis=1) > found.max(axis=1))[len(source) :]
                problem = problem._replace(
                    old_logits=logits_of(found), old_foreign=foreign if foreign.any() else None
                )
            decision = decide(problem, embeddings.calibration, answers.closed_set, given)
            self.decision_ = decision._replace(estimate=min(decision.estimate, ceiling or 1))
            self.classifier_: Classifier = classifier_for(
                self.decision_, source, labels, target, embeddings.widths, given
            )
        else:
            table = tables.Table(
                source, labels, target, shares, answers.stated_shares, cast(Classifier | None, old)
            )
            if len(target):
                self.decision_, self.classifier_ = tables.decide(table, given)
            else:
                self.classifier_ = table.unadapted()
        self.classes_ = as_labels(answers.labels[: len(self.classifier_.linear.bias)])
        probabilities = self.classifier_(X)
        self.transduction_ = self.classes_[probabilities.argmax(axis=1)]
        if given:
            self._remember(given, target, np.flatnonzero(is_target)[kept])
        self._conclude(probabilities[is_target], target, old)

    def _remember(self, given: Given, target: Array, places: Array) -> None:
        """The labels themselves, and for `adapt` the classes that they add."""
        self.transduction_[places[given.rows]] = self.classes_[given.labels]
        known = given.labels < given.num_classes
        if (given.labels[known] >= len(self.statistics_.classes)).any():
            rows, labels = given.rows[known], given.labels[known]
            self.statistics_ = self.statistics_.with_classes(target[rows], labels)

    def _conclude(self, probabilities: Array, examined: Array, old: Model | None) -> None:
        decision, names = self.decision_, list(map(str, self.classes_))
        self.estimated_accuracy_, self.estimated_interval_ = None, (0.0, 1.0)
        self.class_share_intervals_ = np.tile([0.0, 1.0], (len(names), 1))
        if decision is None:
            self.class_shares_ = np.full(len(names), np.nan)
            self.verdict_, self.explanation_ = "not adapted", explanation.NO_TARGET
            return
        self.class_shares_ = class_shares(probabilities)
        if decision.interval != (0, 1):
            self.estimated_accuracy_, self.estimated_interval_ = (
                decision.estimate,
                decision.interval,
            )
            self.class_share_intervals_ = decision.share_intervals.T
        before = (old or decision.source_only)(examined)
        after, terms = self.classifier_(examined), explanation.ESTIMATOR
        terms = terms._replace(old="the old model") if old else terms
        verdict = explanation.verdict_of(decision, before, after, names, terms)
        found = explanation.OF_TABLE + explanation.WITHOUT_SOURCE * bool(old)
        if self.features_ == "embeddings":
            found = explanation.explanation(decision, names[: len(self.statistics_.classes)], terms)
        self.verdict_, self.explanation_ = verdict["result"], f"{verdict['text']} {found}"

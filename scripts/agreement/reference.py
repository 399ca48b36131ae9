"""MCC and FixBi in plain PyTorch, from the papers and their authors' settings.

It uses nothing of keras_vda. Each loop trains in place, and yields each step's loss.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

Batch = tuple[Tensor, Tensor, Tensor]  # source, labels, target


def train_mcc(network: nn.Sequential, batches: Iterable[Batch], decay: float) -> Iterator[float]:
    """TLlib's recipe for Office-31, in which `decay` is 0.001."""
    backbone, head = network
    groups = [{"params": backbone.parameters(), "lr": 0.0005}, {"params": head.parameters()}]
    optimizer = torch.optim.SGD(groups, 0.005, momentum=0.9, weight_decay=1e-3, nesterov=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: (1 + decay * t) ** -0.75)
    for source, labels, target in batches:
        on_source, on_target = network(torch.cat([source, target])).chunk(2)
        yield _step(optimizer, cross_entropy(on_source, labels) + _class_confusion(on_target))
        schedule.step()


def train_fixbi(
    networks: nn.ModuleList, temperatures: nn.Parameter, batches: Iterable[Batch], warmup: int
) -> Iterator[float]:
    """The released code's step, but with both networks trained."""
    weights = [*networks.parameters(), temperatures]
    optimizer = torch.optim.SGD(weights, 0.001, momentum=0.9, weight_decay=5e-4)
    for step, (source, labels, target) in enumerate(batches):
        logits = [network(target) for network in networks]
        confidences, guesses = torch.stack(logits).detach().softmax(2).max(2)
        sure = confidences >= confidences.mean(1, True) - 2 * confidences.std(1, keepdim=True)
        terms = []
        for network, ratio, own in zip(networks, (0.7, 0.3), guesses, strict=True):
            blended = network(ratio * source + (1 - ratio) * target)
            terms += [ratio * cross_entropy(blended, labels)]
            terms += [(1 - ratio) * cross_entropy(blended, own)]
        if step < warmup:
            for i, rows in _equally_many(~sure):
                top = (logits[i][rows] / temperatures[i]).softmax(1).max(1).values
                terms.append(-torch.log(1 - top).mean())
        else:
            for i, rows in _equally_many(sure):
                terms.append(cross_entropy(logits[1 - i][rows], guesses[i][rows]))
            terms.append(mse_loss(*(network((source + target) / 2) for network in networks)))
        yield _step(optimizer, torch.stack(terms).sum())


def _class_confusion(logits: Tensor, temperature: float = 2.5) -> Tensor:
    probabilities = (logits / temperature).softmax(1)
    entropy = -(probabilities * torch.log(probabilities + 1e-5)).sum(1).detach()
    certainty = 1 + torch.exp(-entropy)
    confusion = probabilities.T @ torch.diag(certainty / certainty.mean()) @ probabilities
    confusion = confusion / confusion.sum(1, keepdim=True)
    return (confusion.sum() - confusion.trace()) / len(confusion)


def _equally_many(flags: Tensor) -> list[tuple[int, Tensor]]:
    """Each network's number, and the first of its rows; nothing if one has fewer than two."""
    count = int(flags.sum(1).min())
    return [(i, own.nonzero()[:count, 0]) for i, own in enumerate(flags) if count >= 2]


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    optimizer.zero_grad(set_to_none=False)  # an idle temperature still decays and coasts
    loss.backward()
    optimizer.step()
    return loss.item()

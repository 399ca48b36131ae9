"""Both methods as a careful user would write them in PyTorch.

Channels-last, inference mode, loader workers, a fused optimiser, and bfloat16 on a GPU. The case
`untuned_mcc_step` is in TLlib's style instead: float32, channels first, the loss read at each step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from speed import torch_input, torch_networks
from speed import workload as w
from speed.workload import Marks, Workload

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def class_confusion(logits: Tensor, temperature: float = 2.5) -> Tensor:
    probabilities = (logits.float() / temperature).softmax(1)
    weights = 1 + torch.special.entr(probabilities).sum(1).neg().exp().detach()
    confusion = (probabilities * weights[:, None]).T @ probabilities
    return 1 - (confusion.diagonal() / confusion.sum(1)).mean()


def mcc_loss(network: nn.Module, source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
    on_source, on_target = network(torch.cat([source, target])).float().chunk(2)
    return cross_entropy(on_source, labels) + class_confusion(on_target)


def fixbi_loss(networks: nn.ModuleList, source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
    """After warm-up: mixup, matching and consistency."""
    on_target = [network(target).float() for network in networks]
    loss = mse_loss(*(network(torch.lerp(target, source, 0.5)).float() for network in networks))
    for network, ratio, own, peer in zip(
        networks, (0.7, 0.3), on_target, on_target[::-1], strict=True
    ):
        blended = network(torch.lerp(target, source, ratio)).float()
        loss = loss + ratio * cross_entropy(blended, labels)
        loss = loss + (1 - ratio) * cross_entropy(blended, own.argmax(1))
        confidence, taught = peer.detach().softmax(1).max(1)
        sure = confidence >= confidence.mean() - 2 * confidence.std()
        loss = loss + (cross_entropy(own, taught, reduction="none") * sure).sum() / sure.sum()
    return loss


def input_pipeline(work: Workload) -> Marks:
    batches = torch_input.paired(work, w.INPUT_BATCH, torch_input.random_resized_crop)
    return work.repeated(lambda: [next(batches) for _ in range(work.input_steps)])


def head_training(work: Workload) -> Marks:
    source, labels, target = (torch.from_numpy(x).to(DEVICE) for x in w.cached_features())
    head = torch_networks.head(w.FEATURE_WIDTH, 256).to(DEVICE)

    def loss() -> Tensor:
        first, second = torch.randint(len(source), (2, w.HEAD_BATCH), device=DEVICE)
        return mcc_loss(head, source[first], labels[first], target[second])

    return _train(work, head, loss, w.HEAD_STEPS)


def features(backbone: Callable[[], nn.Module], work: Workload) -> Marks:
    network = backbone().eval().to(DEVICE, memory_format=torch.channels_last)
    loader = torch_input.in_order(work.paths("source")[: work.extracted], 64 if ON_GPU else 16)

    def extract() -> Any:
        with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            return torch.cat([network(_scaled(pixels)) for pixels, _ in loader]).float().cpu()

    return work.repeated(extract)


def mcc_step(work: Workload, tuned: bool = True, compiled: bool = False) -> Marks:
    batches = torch_input.paired(work, work.mcc_batch, torch_input.random_resized_crop)
    loss = torch.compile(mcc_loss) if compiled else mcc_loss
    return _train_on_images(work, _classifier(1024), loss, batches, tuned)


def fixbi_step(work: Workload) -> Marks:
    batches = torch_input.paired(work, work.fixbi_batch, torch_input.random_crop)
    networks = nn.ModuleList([_classifier(256), _classifier(256)])
    return _train_on_images(work, networks, fixbi_loss, batches)


def _classifier(bottleneck: int) -> nn.Module:
    return nn.Sequential(torch_networks.resnet(), torch_networks.head(2048, bottleneck))


def _scaled(pixels: Tensor, channels_last: bool = True) -> Tensor:
    images = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 64 - 2
    return images if channels_last else images.contiguous()


def _train_on_images(
    work: Workload,
    network: nn.Module,
    method: Callable[..., Tensor],
    batches: Any,
    tuned: bool = True,
) -> Marks:
    network.to(DEVICE, memory_format=torch.channels_last if tuned else torch.contiguous_format)

    def loss() -> Tensor:
        source, labels, target = next(batches)
        labels = labels.to(DEVICE, non_blocking=True)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU and tuned):
            return method(network, _scaled(source, tuned), labels, _scaled(target, tuned))

    return _train(work, network, loss, work.steps, tuned)


def _train(
    work: Workload, network: nn.Module, loss: Callable[[], Tensor], steps: int, tuned: bool = True
) -> Marks:
    optimizer = torch.optim.SGD(
        network.parameters(), 0.001, 0.9, weight_decay=1e-3, nesterov=True, fused=tuned or None
    )

    def one_round() -> None:
        for step in range(1, steps + 1):
            value = loss()
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            if step == steps or not tuned:
                value.item()  # waits for the device

    return work.repeated(one_round)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    w.serve(
        {
            "input": input_pipeline,
            "head_training": head_training,
            "features_dinov2": partial(features, torch_networks.DinoV2Small),
            "features_resnet50": partial(features, torch_networks.resnet),
            "mcc_step": mcc_step,
            "fixbi_step": fixbi_step,
            "untuned_mcc_step": partial(mcc_step, tuned=False),
            "compiled_mcc_step": partial(mcc_step, compiled=True),
        }
    )

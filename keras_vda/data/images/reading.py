"""Reads image files as upright 8-bit sRGB, whatever a camera, a scanner or an editor wrote."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from keras_vda.common import T
from keras_vda.data.images.colors import to_rgb
from keras_vda.data.images.decoders import Frame, Samples, open_frame
from keras_vda.data.images.formats import UnreadableImageError, readable_format
from keras_vda.data.images.scales import Scale, Scales, closest, fit_scale, value_range
from keras_vda.extras import MissingExtraError
from keras_vda.threads import Budget, in_threads

MAX_PIXELS = 120_000_000
DEEP_PIXEL_COST = 3  # in ordinary pixels' memory
ROWS_PER_HASH = 256


class _PillowSettings:
    """Pillow has only global ones. These hold while any thread has one of our images open."""

    def __init__(self) -> None:
        self._lock, self._readers, self._users = threading.Lock(), 0, (0, 0, 0)

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                # Photoshop's history often exceeds the limit for one chunk of text. And the
                # allocator keeps freed blocks of up to 32 MB for the thread that used them.
                self._users = self._swap(MAX_PIXELS, PngImagePlugin.MAX_TEXT_MEMORY, 2**26)
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                self._swap(*self._users)

    @staticmethod
    def _swap(pixels: Any, text_bytes: int, block_bytes: int) -> tuple[Any, int, int]:
        core = vars(Image)["core"]
        old = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, core.get_block_size()
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = pixels, text_bytes
        core.set_block_size(block_bytes)
        return old


_decoded_pixels, _pillow_settings = Budget(MAX_PIXELS), _PillowSettings()


@dataclass(frozen=True)
class ScaledPath:
    """A file of a domain that has deep pixels, with that domain's scales."""

    path: Path
    scales: Scales = field(hash=False)


ImagePath: TypeAlias = Path | ScaledPath


def read_image(file: ImagePath) -> Image.Image:
    """The file's first frame. Deep pixels without a scale get one of their own."""
    return with_image(file, Image.Image.copy)


def with_image(
    file: ImagePath,
    use: Callable[[Image.Image], T],
    remark: Callable[[str], None] | None = None,
) -> T:
    """What `use` makes of the image, which it must not keep: all threads share a bound on memory.

    Args:
        remark: Is told what the user should know about the way that this file was read.
    """
    path, scales = (file.path, file.scales) if isinstance(file, ScaledPath) else (file, {})
    with _opened(path) as frame, _room_for(frame):
        if remark and frame.pages > 1:
            remark(f"only the first of {frame.pages} pages is used")
        with _blaming(path):
            image = frame.load()
            if isinstance(image, Samples):
                image = _scaled(path, image, scales, frame, remark)
            image = to_rgb(image)
        try:
            return use(image)
        finally:
            image.close()


def measure_scales(
    paths: Sequence[Path], known: Sequence[Scales] = (), related: Sequence[Scales] = ()
) -> Scales:
    """The scales of a domain of these files; none if all have 8 bits.

    Args:
        known: Scales that images like these already have. They are kept in place of new ones.
        related: Those of other domains, which serve if they suit these images.
    """
    choices: dict[str, list[Scale]] = defaultdict(list)
    for kind, scale in dict.fromkeys(item for scales in known for item in scales.items()):
        choices[kind].append(scale)
    settled = {kind: each[0] for kind, each in choices.items() if len(each) == 1}

    def measure(path: Path) -> tuple[str, Scale | None] | None:
        with suppress(UnreadableImageError), _opened(path) as frame:
            if frame.sample_type and frame.sample_type not in settled:
                with _room_for(frame), _blaming(path):
                    return frame.sample_type, value_range(_samples(frame).values)
        return None

    ranges: dict[str, list[Scale]] = defaultdict(list)
    for kind, own in filter(None, in_threads(measure, paths)):
        ranges[kind] += [own] if own else []
    fitted = {
        kind: fit_scale(each, kind, [own[kind] for own in related if kind in own])
        for kind, each in sorted(ranges.items())
    }
    return settled | {k: closest(choices[k] or [scale], scale) for k, scale in fitted.items()}


def pixel_digest(image: Image.Image) -> bytes:
    """Equal for equal pictures, whatever their names and file formats."""
    digest = hashlib.sha256(repr(image.size).encode())
    for top in range(0, image.height, ROWS_PER_HASH):
        bottom = min(top + ROWS_PER_HASH, image.height)
        digest.update(image.crop((0, top, image.width, bottom)).tobytes())
    return digest.digest()


def _samples(frame: Frame) -> Samples:
    samples = frame.load()
    assert isinstance(samples, Samples)
    return samples


def _scaled(
    path: Path, samples: Samples, scales: Scales, frame: Frame, remark: Callable[[str], None] | None
) -> Image.Image:
    kind, values = str(frame.sample_type), samples.values
    scale = scales.get(kind) or fit_scale(list(filter(None, [value_range(values)])), kind)
    if scale.clips(values):
        reason = f"its pixels run from {value_range(values)}, far outside the scale of {scale}"
        raise UnreadableImageError(path, reason)
    if remark and scale.hides(values):
        remark(
            f"nearly blank on the pixel scale of {scale}. To learn images of another range or bit "
            "depth, train with them as a --source or --target of their own"
        )
    return samples.on(scale)


@contextmanager
def _opened(path: Path) -> Iterator[Frame]:
    with _pillow_settings, ExitStack() as stack:
        with _blaming(path):
            frame = stack.enter_context(open_frame(path, readable_format(path)))
            if frame.pixels > MAX_PIXELS:
                raise Image.DecompressionBombError
        yield frame


def _room_for(frame: Frame) -> AbstractContextManager[None]:
    return _decoded_pixels.taking(frame.pixels * (DEEP_PIXEL_COST if frame.sample_type else 1))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Says why the file cannot be read, and calls it damaged only if its decoder gave up."""
    try:
        yield
    except (UnreadableImageError, MissingExtraError, MemoryError):
        raise
    except Image.DecompressionBombError:
        reason = f"it has more than {MAX_PIXELS // 10**6} megapixels; shrink it"
        raise UnreadableImageError(path, reason) from None
    except Exception as error:  # each decoder has its own kinds
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableImageError(path, error.strerror) from error
        name, detail = readable_format(path), " ".join(str(error).split())
        if isinstance(error, UnidentifiedImageError | NotImplementedError):
            reason = f"it is a kind of {name} that is not supported, or its header is broken"
        else:
            reason = f"this {name} file is damaged ({detail:.100})"
        raise UnreadableImageError(path, reason) from error

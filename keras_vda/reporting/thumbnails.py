"""Small copies of images, to put inside a page."""

import base64
import io

from PIL import Image

from keras_vda.data.images.formats import UnreadableImageError
from keras_vda.data.images.reading import ImagePath, with_image


def thumbnail(path: ImagePath, size: int) -> str:
    """A data URL of at most `size` pixels a side, or "" if the file cannot be read."""

    def encoded(image: Image.Image) -> bytes:
        image.thumbnail((size, size))
        content = io.BytesIO()
        image.save(content, "JPEG", quality=80, optimize=True, comment=b"")
        return content.getvalue()

    try:
        return f"data:image/jpeg;base64,{base64.b64encode(with_image(path, encoded)).decode()}"
    except UnreadableImageError:  # one lost file is no reason to lose the page
        return ""

"""A program's own images as the trainer's source of batches."""

import torch
from torch import Tensor

from capsmodels.data.reader import Reader
from capsmodels.training.images import LabelledImages

SHARE_OF_A_CARD = 0.25  # of its free memory


class HeldImages(LabelledImages):
    """Each batch is read when it is needed, from wherever the images are. An array that fits goes onto the card."""

    def __init__(self, reader: Reader, labels: Tensor) -> None:
        super().__init__(torch.empty(0), labels)
        self.reader, examples, device = reader, reader.examples, labels.device
        self.scale, self.are_pictures = reader.of_others, reader.description.are_pictures
        if device.type == "cuda" and examples.is_array and reader.is_prepared(examples.items[0]):
            stored, self.scale = examples.items, reader.scale_for(examples.items)
            is_indexable = stored.dtype.isnative and (stored.dtype.kind != "u" or stored.itemsize == 1)
            if is_indexable and stored[0].nbytes * len(examples) < SHARE_OF_A_CARD * torch.cuda.mem_get_info(device)[0]:
                self.images = torch.from_numpy(stored[examples.rows]).to(device)

    def pixels(self, indices: Tensor) -> Tensor:
        if len(self.images):
            return super().pixels(indices)
        return self.reader.pixels(indices.cpu().numpy(), self.labels.device)

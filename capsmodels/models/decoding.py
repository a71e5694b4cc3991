"""Drawing an image from one vector a class, and the loss of doing so."""

from torch import Tensor

from capsmodels import ops
from capsmodels.errors import UserError
from capsmodels.layers import Decoder
from capsmodels.models.base import Model


class DecodingModel(Model):
    """A model with the options `decoder`, `decoder_widths`, `class_dim` and `reconstruction_weight`."""

    decoder: Decoder | None

    def build_decoder(self) -> None:
        form = self.num_classes, self.options["class_dim"], self.input_shape, self.options["decoder_widths"]
        self.decoder = Decoder(*form) if self.options["decoder"] else None

    @property
    def has_decoder(self) -> bool:
        return self.decoder is not None

    def require_decoder(self) -> Decoder:
        if self.decoder is None:
            raise UserError(f"This {self.name} has no decoder. Create it with decoder=True.")
        return self.decoder

    def decode(self, capsules: Tensor, labels: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def add_reconstruction(
        self, loss: Tensor, vectors: Tensor, images: Tensor, labels: Tensor, targets: Tensor | None
    ) -> Tensor:
        """`loss` plus that of drawing each object from its class's vector."""
        objects = (
            [(labels, self.batch_of(images))]
            if targets is None
            else zip(labels.unbind(1), targets.unbind(1), strict=True)
        )
        for label, target in objects:
            drawn = self.decode(vectors, label)
            loss = loss + ops.reconstruction_loss(drawn, self.as_pixels(target), self.options["reconstruction_weight"])
        return loss

"""What `fit` prints: a line an epoch, and before it a bar, where a line can be redrawn."""

import time

from capsmodels.common.progress import Line, bar


class Progress:
    def __init__(self, epochs: int, done: int) -> None:
        self.epochs, self.first, self.started, self.line = epochs, done, time.monotonic(), Line()

    def step(self, epochs_done: float) -> None:
        if self.line.redraws and self.line.is_due and epochs_done > self.first:
            left = (time.monotonic() - self.started) * (self.epochs - epochs_done) / (epochs_done - self.first)
            clock = f"{left // 60:.0f}:{left % 60 // 1:02.0f}"
            self.line.draw(f"epoch {int(epochs_done) + 1}/{self.epochs}  {bar(epochs_done % 1)}  {clock} left")

    def epoch_ended(self, row: dict[str, float], whose: str = "") -> None:
        scores = f"training loss {row['train_loss']:.4f}  validation accuracy {row['val_accuracy']:.2%}"
        self.line.draw(f"{whose}epoch {row['epoch']}/{self.epochs}  {scores}", "\n")

"""The arguments that settle what a program's data leaves open."""

from capsmodels.common.settings import StrictSettings
from capsmodels.data.images.preparation import Fit
from capsmodels.data.kind import Kind
from capsmodels.data.layout import Layout
from capsmodels.data.splitting.leaks import Copies


class Choices(StrictSettings):
    layout: Layout | None = None
    kind: Kind | None = None
    resize: Fit | None = None
    group: str | None = None
    copies: Copies = "similar"

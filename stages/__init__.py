"""One thin script a DVC stage; run as `python -m stages.NAME`."""

from capsmodels.cli.upgrade import refuse_stages_that_are_gone
from capsmodels.common.environment import refuse_the_pipeline_on_windows, settle_environment

refuse_the_pipeline_on_windows()
refuse_stages_that_are_gone()
settle_environment()

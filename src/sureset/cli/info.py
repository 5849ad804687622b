"""sureset info"""

from sureset.cli import options as o
from sureset.cli.console import running


def info(
    model: o.Model, alpha: o.OtherAlpha = None, details: o.Details = False, as_json: o.Json = False
) -> None:
    """Show what a model file holds and what it promises."""
    with running(as_json, details) as console:
        from sureset.jobs import info as workflow
        from sureset.jobs.tasks import task

        console.show(workflow.info(model, task.Request(alpha=alpha)))

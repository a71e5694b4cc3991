"""The table that a training stage or a sweep ends with."""

import statistics
from collections import defaultdict
from operator import attrgetter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipeline.records import TrialRecord, by_seed

MOST_ROWS = 40


def print_rankings(records: list[TrialRecord], console: Console) -> None:
    for label in dict.fromkeys(record.dataset for record in records):
        table = ranking([record for record in records if record.dataset == label])
        console.print(*([f"On {label}:"] if label else []), table)


def ranking(records: list[TrialRecord]) -> Table:
    """Finished trials by what they were all chosen by on validation, or else by accuracy. The test split has no say."""
    choices = {record.recipe.get("choose_by", "accuracy") for record in records}
    choice = choices.pop() if len(choices) == 1 else "accuracy"
    score = attrgetter("val_accuracy" if choice == "accuracy" else "val_score")
    groups = defaultdict(list)
    for record in by_seed(records):
        groups[record.group].append(record)
    loss, mean = attrgetter("lowest_val_loss"), statistics.fmean
    ranked = sorted(groups.items(), key=lambda group: (-mean(map(score, group[1])), mean(map(loss, group[1]))))
    table = Table("Rank", box=None, caption_justify="left")
    table.add_column("Setting", overflow="fold")
    for heading in (f"Validation {choice.replace('_', ' ').replace('auc', 'AUC')}", "Seeds", "Parameters", "Images/s"):
        table.add_column(heading, justify="right")
    for rank, (label, seeds) in enumerate(ranked[:MOST_ROWS], start=1):
        accuracies = list(map(score, seeds))
        spread = f" ± {100 * statistics.stdev(accuracies):.2f}" if len(seeds) > 1 else ""
        table.add_row(
            str(rank),
            Text(label),
            f"{statistics.fmean(accuracies):.2%}{spread}",
            str(len(seeds)),
            f"{seeds[0].parameters:,}",
            f"{statistics.fmean(record.images_per_second for record in seeds):,.0f}",
        )
    if len(ranked) > MOST_ROWS:
        table.caption = f"{len(ranked) - MOST_ROWS} more settings are in MLflow."
    return table

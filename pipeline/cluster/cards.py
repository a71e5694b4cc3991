"""Whether jobs can use this machine's cards, and whether several may share one."""

import functools
import json
import subprocess
import sys
from contextlib import suppress

import torch

from capsmodels.checks import doctor


def examine_cards() -> int | str:
    """The memory that jobs can share on the smallest card, which is 0 if they cannot, or why the cards are unusable."""
    cards = doctor.find_cards()
    for card in cards:
        if card["problem"] and "out of memory" not in card["problem"]:  # A full card is only busy.
            return f"card {card['index']}: {card['problem']} Hide it with CUDA_VISIBLE_DEVICES to use the others."
    if not cards:
        return doctor.why_no_cuda() or "there is none."
    return 0 if _any_is_exclusive() else min(int(card["gigabytes"] * 1e9) for card in cards)


@functools.cache
def why_cards_are_unusable() -> str | None:
    """Asks in another process. This one would keep a CUDA context on each card, and lock workers out of some."""
    if not torch.cuda.is_available():
        return doctor.why_no_cuda()
    program = f"import json, {__name__} as cards; print(json.dumps(cards.examine_cards()))"
    start = f"import sys; sys.path[:] = {sys.path!r}; {program}"
    asked = subprocess.run([sys.executable, "-c", start], capture_output=True, text=True)
    if asked.returncode:
        return f"the process that tried them ended with code {asked.returncode}."
    answer = json.loads(asked.stdout.splitlines()[-1])
    return answer if isinstance(answer, str) else None


def _any_is_exclusive() -> bool:
    """A card in exclusive-process mode takes one process. Torch does not report the mode."""
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    with suppress(FileNotFoundError):
        return "exclusive" in subprocess.run(query, capture_output=True, text=True).stdout.lower()
    return False

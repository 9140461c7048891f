"""What can be checked in a model folder without checksums, as nq 0.1.0 wrote them.

Its settings may have been edited by hand, so only the signs of a cut count against those.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Sequence

from nq.answers.decide import Decider
from nq.answers.evidence import EvidenceFile
from nq.answers.outputs import EVIDENCE
from nq.config import describe
from nq.config.parts import Part, Phase, is_user_defined, parts_within
from nq.config.resolve import Binding
from nq.data.windowing.tokenizers import Vocabulary
from nq.inference.folder_files import CONFIG, DEV, INFO, THRESHOLDS, damaged
from nq.system import checksums, console, files
from nq.system.errors import NqError

FITTED, NOT_FITTED = "# Fitted on dev, and read after config.gin.\n", "# Nothing was fitted.\n"
_LEAST_VOCABULARY = 0.9  # of the embedding table, which may have spare rows


def check_config(path: str, config: Part, bindings: Sequence[Binding]) -> None:
    """It lists every setting in order, so a cut takes the last."""
    last = list(describe.bindings(config, Phase.PREDICTION))[-1]
    ours = {type(one).__name__ for one in parts_within(config) if not is_user_defined(one)}
    is_ours = last.rpartition("/")[2].partition(".")[0] in ours
    if is_ours and not any(one.key == last for one in bindings):
        raise damaged(path, f"is cut off, since it does not set {last}")


def check_thresholds(path: str, bindings: Sequence[Binding]) -> None:
    text = files.read_text(path)
    if not bindings and FITTED.startswith(text.strip()):
        raise damaged(path, "is empty or cut off")


def compare_with_dev(path: str, decider: Decider) -> None:
    """The first answer on dev has its scores less the thresholds that were fitted."""
    if decider.thresholds.quantiles:  # They depend on all the questions.
        return
    with contextlib.suppress(NqError):  # Prediction does not need dev/.
        for first in itertools.islice(EvidenceFile(os.path.join(path, DEV, EVIDENCE)), 1):
            was, (now,) = first.answer, decider.decide([first])
            if (
                was
                and abs(was.long_score - now.long_score) + abs(was.short_score - now.short_score)
                > 1e-6
            ):
                console.notice(
                    f"{path}: its settings no longer give its answers on dev, so {THRESHOLDS} or"
                    f" {CONFIG} was edited or cut off"
                )


def check_vocabulary(path: str, vocabulary: Vocabulary, rows: int) -> None:
    pieces = len(vocabulary.tokenizer.pieces(vocabulary.files))
    if pieces < _LEAST_VOCABULARY * rows:
        raise damaged(path, f"is cut off, with {pieces:,} of the model's {rows:,} pieces")
    if pieces < rows:
        console.notice(
            f"{path} has {pieces:,} pieces, but the weights have {rows:,}; is it cut off?"
        )


def is_of_weights(fingerprint: str, steps: int) -> bool:
    """A trained model's fingerprint is that of its weights. Public weights go by their origin."""
    return bool(steps and re.fullmatch("[0-9a-f]{16}", fingerprint))


def check_weights(path: str, fingerprint: str, steps: int) -> None:
    if is_of_weights(fingerprint, steps):
        hashes = (checksums.sampled_fingerprint, checksums.content_fingerprint)
        if all(hashed([path]) != fingerprint for hashed in hashes):
            raise damaged(path, f"does not match its fingerprint in {INFO}")
        return
    from nq.modeling import weights

    for name, array in weights.read(path).items():
        if name.endswith(("word_embeddings.weight", "LayerNorm.weight")) and not array.any():
            raise damaged(path, f"its weight {name} is all zeros")

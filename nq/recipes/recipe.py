"""A recipe, which is one choice at each seam of the pipeline, and an ensemble of such models."""

import dataclasses
import re
from typing import Literal

from nq.answers import confidence  # noqa: F401  (for gin)
from nq.answers.blend import Blend
from nq.answers.decide import Decider
from nq.answers.decode import BestWindow, Decoder
from nq.config.parts import (
    BelowOne,
    Count,
    Natural,
    Part,
    Phase,
    Positive,
    affects_no_result,
    affects_prediction,
    affects_training,
    configurable,
    new_setting,
)
from nq.data.records.answer_labels import AnswerLabels
from nq.data.records.augment import Augmenter
from nq.data.records.sampling import EmptyShare, Sampler
from nq.data.windowing.markup import Markup, TagTokens
from nq.data.windowing.segment import Segmenter, SlidingWindows
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windowing import QuestionForm, Windowing
from nq.devices.hardware import Hardware
from nq.modeling.encoders import Encoder, Partner, Ranker
from nq.modeling.heads import (  # noqa: F401  (for gin)
    boundary,
    candidate,
    joint,
    page,
    tagged_spans,
)
from nq.modeling.heads.base import Head
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.system.errors import NqError
from nq.training.settings import Training

PLAIN_NAME = re.compile(r"\w[\w-]*")  # of a stage, and so of its folder


@configurable
class Recipe(Part):
    seed: Natural = 0
    seed_offset: Natural = 0  # Gives an ensemble's members different seeds, whatever SEED is.
    max_length: Count = 512
    predict_max_length: Count | None = new_setting(None, Phase.PREDICTION)  # if that is less
    max_question_length: Count = 64  # and never more than a quarter of max_length
    max_title_length: Natural = 0  # pieces of the page's title, put before each window's text
    augmenters: tuple[Augmenter, ...] = ()
    markup: Markup = TagTokens()
    segmenter: Segmenter = SlidingWindows()
    # None makes each window of the gold candidate a positive, and every other a negative.
    labelling: AnswerLabels | None = new_setting(None)
    sampler: Sampler = EmptyShare()
    kept_back: BelowOne = new_setting(0.0)  # the share of pages that it is not trained on
    fresh_epochs: bool = True  # False repeats the first epoch's crops and negatives.
    shuffle_buffer: Count | None = None  # None shuffles a whole epoch.
    head: Head = OpeningTagHead()
    encoder: Encoder = affects_training()
    partner: Partner | None = affects_training(None)
    # It is left out where it cannot help: see `Ranker.can_help`. It needs answer types too.
    ranker: Ranker | None = new_setting(None, Phase.TRAINING)
    training: Training = affects_training(Training())
    # False lets a short answer start or end on any piece: inside a word, or on a tag.
    whole_words: bool = new_setting(True, Phase.PREDICTION)
    decoder: Decoder = affects_prediction(BestWindow())
    decider: Decider = affects_prediction(Decider())
    hardware: Hardware = affects_no_result(Hardware())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head.scores_padding:  # It needs rows of the whole length.
            hardware = dataclasses.replace(self.hardware, packing=None, length_buckets=None)
            object.__setattr__(self, "hardware", hardware)
        has_types = self.head.types and "type" in self.head.types.OUTPUTS
        if self.ranker and not (has_types and self.ranker.can_help(self.encoder, self.max_length)):
            object.__setattr__(self, "ranker", None)

    def check(self) -> None:
        for encoder in self.joined_encoders:
            if self.max_length > encoder.max_positions - encoder.first_position:
                raise NqError(
                    f"MAX_LENGTH = {self.max_length} is more than {encoder.weights} takes;"
                    f" set it to {encoder.max_positions - encoder.first_position}, and STRIDE below"
                )
            if self.hardware.in_int8 and not encoder.model_family.RUNS_IN_INT8:
                raise NqError(f"{encoder.weights} cannot run in int8", "unset Hardware.precision")
        strides = self.segmenter.strides()
        self._check_room("MAX_LENGTH", self.max_length, strides)
        predicted = {name: stride for name, stride in strides.items() if name != "STRIDE"}
        self._check_room("Recipe.predict_max_length", self.prediction_length, predicted)
        self.head.check_segmenter(self.segmenter)
        if self.partner:
            self.partner.check_beside(self.encoder)
        needy = self.decider.needs_types
        if self.decoder.NEEDS_TYPES:
            needy = [type(self.decoder).__name__]
        if needy and not self.head.types:
            raise NqError(f"{needy[0]} needs answer types", f"set {type(self.head).__name__}.types")

    def _check_room(self, setting: str, length: int, strides: dict[str, int]) -> None:
        fixed = self.encoder.tokenizer.num_special_tokens + len(self.segmenter.added_tokens())
        room = length - self.question_length - self.max_title_length - fixed
        if length < 16 or room < 4:
            raise NqError(f"{setting} must be at least 16, and leave room beside the title")
        for macro, stride in strides.items():
            if stride > room:
                raise NqError(
                    f"{macro} = {stride} would skip text: with {setting} = {length},"
                    f" a window is sure to hold only {room} pieces of the page"
                )

    @property
    def prediction_length(self) -> int:
        return min(self.max_length, self.predict_max_length or self.max_length)

    @property
    def joined_encoders(self) -> tuple[Encoder, ...]:
        """The encoders whose outputs the head reads."""
        if self.partner and self.partner.join != "weights":
            return self.encoder, self.partner.encoder
        return (self.encoder,)

    def with_precision(self, precision: Literal["int8"] | None) -> "Recipe":
        hardware = dataclasses.replace(self.hardware, precision=precision)
        return dataclasses.replace(self, hardware=hardware)

    def architecture(self) -> list[dict]:
        """What must be the same in a model that it starts from."""
        return [encoder.architecture() for encoder in self.joined_encoders]

    @property
    def encoders(self) -> tuple[Encoder, ...]:
        """The encoders that the model runs."""
        return self.joined_encoders + self._ranker_encoders

    @property
    def checkpoints(self) -> tuple[Encoder, ...]:
        """The encoders whose pretrained weights it starts from."""
        partners = (self.partner.encoder,) if self.partner else ()
        return self.encoder, *partners, *self._ranker_encoders

    @property
    def _ranker_encoders(self) -> tuple[Encoder, ...]:
        return (self.ranker.beside(self.encoder),) if self.ranker else ()

    @property
    def position_cost(self) -> float:
        """What one position takes of a budget. A ranker counts by the size of its layers."""

        def size(encoder: Encoder) -> int:
            return encoder.depth * encoder.model_family.weights_per_layer(encoder)

        ranker = sum(map(size, self._ranker_encoders)) / size(self.encoder)
        return len(self.joined_encoders) + ranker

    def check_checkpoints(self) -> None:
        """Downloads them, and refuses any that cannot be loaded."""
        for encoder in self.checkpoints:
            if encoder not in self._ranker_encoders:
                encoder.check_files()
        if self.ranker:
            self.ranker.check_files_beside(self.encoder, self.encoder.vocabulary(()))

    @property
    def random_seed(self) -> int:
        return (self.seed + 1009 * self.seed_offset) % 1_000_003

    @property
    def question_length(self) -> int:
        return min(self.max_question_length, self.max_length // 4)

    @property
    def added_tokens(self) -> tuple[str, ...]:
        return self.markup.added_tokens() + self.segmenter.added_tokens()

    @property
    def feature_sizes(self) -> dict[str, int]:
        return {"input_ids": self.max_length, "roles": self.max_length, **self.head.target_sizes()}

    def vocabulary(self, folder: str | None = None) -> Vocabulary:
        vocabulary, named = (
            self.encoder.vocabulary(self.added_tokens, folder),
            self.markup.named_tokens(),
        )
        return dataclasses.replace(vocabulary, named_tokens=named) if named else vocabulary

    def windowing(
        self, vocabulary: Vocabulary, question_form: QuestionForm = "written"
    ) -> Windowing:
        return Windowing(
            vocabulary,
            self.markup,
            self.segmenter,
            self.max_length,
            self.question_length,
            self.max_title_length,
            question_form,
            self.prediction_length,
            self.whole_words,
        )


@configurable
class Ensemble(Part):
    members: tuple[str, ...]
    blend: Blend = Blend()
    # A cascade: the proposer ranks all candidates, and the members read only its best.
    proposer: str | None = None
    candidates_kept: Count = 5
    max_score_gap: Positive | None = None  # They skip any that trails the best by more.
    # The member that takes a second look: it reads the first member's answers, and not the pages.
    reviewer: str | None = new_setting(None)

    def check(self) -> None:
        if not self.members or len(set(self.members)) < len(self.members):
            raise NqError("Ensemble.members needs one or more distinct names")
        if not all(map(PLAIN_NAME.fullmatch, self.models)):  # They name folders.
            raise NqError("Ensemble.members and Ensemble.proposer must be plain words")
        if self.reviewer and self.reviewer not in self.members[1:]:
            raise NqError("Ensemble.reviewer must be among Ensemble.members, and not the first")
        self.blend.combiner.check_members(len(self.members))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.proposer, *self.members))))

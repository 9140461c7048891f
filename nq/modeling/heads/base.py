"""What every head has: a span scorer, perhaps answer types, and scores for the long answer."""

import abc
from collections.abc import Sequence

from nq.answers.window_scores import LongScores, Outputs, SpanScores, WindowScores
from nq.config.parts import Part, configurable
from nq.data.example import AnswerType
from nq.data.records.labels import Positions, Targets, WindowGold
from nq.data.windowing.segment import Segmenter
from nq.data.windowing.windows import Window
from nq.modeling.heads.answer_types import TypeClassifier
from nq.modeling.heads.logits import Features, Layers, Logits, MakeDense
from nq.modeling.heads.spans import NoSpans, SpanScorer, StartEnd
from nq.modeling.lazy import Layer, Tensor
from nq.system.errors import NqError


@configurable
class Head(Part, abc.ABC):
    spans: SpanScorer = StartEnd()
    types: TypeClassifier | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.types and self.types.NEEDS_STARTS and isinstance(self.spans, NoSpans):
            name = type(self.types).__name__
            raise NqError(f"{name} reads start logits, which NoSpans does not give")

    @abc.abstractmethod
    def targets(self, gold: WindowGold) -> Targets:
        """A window's label, and the features that the loss will read."""

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        """Keras layers by name. One that the checkpoint also has is loaded from it."""
        layers = self.spans.make_layers(dense, width)
        return layers | (self.types.make_layers(dense, width) if self.types else {})

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        """`hidden` is float32 [batch, length, width]. In training, `features` holds the targets."""
        logits = self.spans.call(layers, hidden, features)
        if not self.types:
            return logits
        return self.types.revise(logits | self.types.call(layers, hidden), features)

    @abc.abstractmethod
    def loss(self, logits: Logits, features: Features) -> Tensor:
        """[batch]"""

    @abc.abstractmethod
    def read_long(self, window: Window, outputs: Outputs, spans: SpanScores) -> LongScores:
        """Scores `window.candidates`, in NumPy."""

    def read(self, window: Window, outputs: Outputs) -> WindowScores:
        spans = self.spans.read(outputs, len(window))
        type_logits = self.types.read(outputs) if self.types else None
        return WindowScores(window, spans, self.read_long(window, outputs, spans), type_logits)

    def check_segmenter(self, segmenter: Segmenter) -> None:
        """Raises NqError if the head cannot read such windows."""

    @property
    def max_answer_pieces(self) -> int:
        return self.spans.max_pieces

    @property
    def predicts_yes_no(self) -> bool:
        return bool(self.types and self.types.PREDICTS_YES_NO)

    @property
    def predicts_several_spans(self) -> bool:
        return self.spans.PREDICTS_SEVERAL

    def target_sizes(self) -> dict[str, int]:
        return {name: len(values) for name, values in self.targets(WindowGold()).features.items()}

    def make_targets(self, label: AnswerType, spans: Sequence[Positions], **own: int) -> Targets:
        features = {"answer_type": [int(label)], **self.spans.targets(spans)}
        return Targets(label, features | {name: [value] for name, value in own.items()})

    def type_loss(self, logits: Logits, features: Features) -> Tensor:
        return self.types.loss(logits, features) if self.types else 0.0

"""What each member of a blend is trained on.

Every trainer's budget counts work, never seconds, so that a seed fixes the model under any load.
A trainer returns None where its kind of member would cost too much or has too few rows to learn.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from sureset._base.inputs import Array, Floats, Floats32, Ints
from sureset.data.schema.text import Vocabulary
from sureset.models.blend.design import Design
from sureset.models.blend.members import EncodedRows


@dataclass(frozen=True, eq=False)
class Response:
    """What the members predict. `y` has a line for each row, with a class code or its outputs.

    "class" is one of `outputs` classes, three or more. "labels" are each true or false, so two
    classes are one label. "number" is a standardised target.
    """

    kind: Literal["class", "labels", "number"]
    y: Array
    outputs: int
    class_names: tuple[str, ...] = ()

    def take(self, rows: Ints | slice) -> "Response":
        return replace(self, y=self.y[rows])

    @property
    def fitted(self) -> Array:
        """The target in the shape that scikit-learn expects."""
        return self.y[:, 0] if self.y.shape[1:] == (1,) else self.y

    def column(self, output: int) -> Array:
        """The target of a model for one output. One model serves all classes."""
        return self.y if self.kind == "class" else self.y[:, output]

    @cached_property
    def matrix(self) -> Floats | sparse.csr_array:
        """Rows by outputs, sparse for classes."""
        if self.kind != "class":
            return self.y.astype(np.float64)
        rows = len(self.y)
        return sparse.csr_array((np.ones(rows), self.y, np.arange(rows + 1)), (rows, self.outputs))

    @cached_property
    def means(self) -> Floats:
        return np.asarray(self.matrix.sum(axis=0) / len(self.y))

    def constant(self, output: int) -> float:
        """The output for a target that never varies."""
        value = float(self.matrix[0, output])
        return value if self.kind == "number" else (2 * value - 1) * math.log(2 * len(self.y) + 1)

    def summary(self, most: int, random: np.random.Generator) -> Floats:
        """At most `most` centred numbers for each row: its outputs, or random mixes of them."""
        if self.outputs <= most:
            mixes = np.eye(self.outputs)
        else:
            mixes = random.standard_normal((self.outputs, most))
        return np.asarray(self.matrix @ mixes - self.means @ mixes)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Training rows, in random order, and how to learn from them.

    `validation` rows are held out, and tell boosting when to stop. `relevance` is each input's
    share in the randomised trees' gain. `trees` caps the trees of each kind.
    """

    design: Design
    block: EncodedRows
    response: Response
    seed: int
    trees: int
    validation: tuple[EncodedRows, Response] | None = None
    share_of_rounds: float = 1.0
    relevance: Floats | None = None
    smallest_leaf: int = 1

    def __len__(self) -> int:
        return len(self.response.y)

    def first(self, rows: float, lines: Array) -> tuple[Array, Response]:
        """As many rows as the budget allows, with a line for each."""
        part = slice(max(int(rows), 1))
        return lines[:, part].T, self.response.take(part)

    @cached_property
    def words(self) -> tuple[Vocabulary, sparse.csr_array, Response] | None:
        """The prose's vocabulary and matrix, and the response, for as many rows as fit a budget."""
        if not self.block.prose:
            return None
        letters = sum((column.ends - column.starts).mean() for column in self.block.prose)
        part = slice(max(int(min(1e7, 2e8 / self.response.outputs) / (letters + 1)), 5_000))
        prose, response = (
            [column.take(part) for column in self.block.prose],
            self.response.take(part),
        )
        if names := response.class_names:  # "lost_card" is itself an example of its class
            examples = [re.sub(r"[\W_]+", " ", name) for name in names]
            prose = [column.extended(examples) for column in prose]
            response = replace(response, y=np.append(response.y, np.arange(len(names))))
        most, is_class = min(100_000, 5_000_000 // response.outputs), response.kind == "class"
        vocabulary = Vocabulary.learn(prose, most, by_word=is_class)
        if not len(vocabulary):
            return None
        if is_class:
            vocabulary = vocabulary.for_classes(prose, response.matrix)
        return vocabulary, vocabulary.matrix(prose), response

    def ranked(self) -> Ints:
        """The inputs, from the most relevant to the least."""
        assert self.relevance is not None
        return np.argsort(-self.relevance, kind="stable")

    def emphasis(self, most: int) -> tuple[Ints, Floats32]:
        """Up to `most` inputs that matter, and a factor for each that makes it count as it does."""
        assert self.relevance is not None
        ranked = self.ranked()[:most]
        ranked = np.sort(ranked[self.relevance[ranked] >= self.relevance.max() / 2_000])
        shares = self.relevance[ranked] + 1e-12
        return ranked, np.sqrt(shares / shares.mean()).astype(np.float32)

"""The game against a survey. The observer has the values that pass, and their noisy counts."""

import numpy as np
from msgspec.structs import replace

from panstream.core.budget.terms import Terms
from panstream.core.epsilon import NANOS
from panstream.core.samplers import Entropy
from panstream.core.survey import Survey

# So large that the passing of a lone value can be seen in a few thousand trials.
_DELTA = 0.065
_OLD, _NEW, _LONE = ("a", "b", "c"), ("x", "y", "z"), "mine"
_VALUES = (*_OLD, *_NEW, _LONE)
_VOTERS, _REPEATS = 20, 5


class SurveyGame:
    """Every common value has its own voters. One person's events differ between the streams."""

    def __init__(self, terms: Terms, entropy: Entropy) -> None:
        terms = replace(terms, limit=replace(terms.limit, delta=2 * _DELTA), survey_nanos=NANOS)
        self.survey = Survey(query="audit", start_ms=0, end_ms=1, deviation=1, terms=terms)
        self._entropy = entropy

    def play(self) -> tuple[bool, bool, bool]:
        """Whether the new values lead in each of the streams, and whether a lone one passes."""
        absent, present = (self._leads(self._run(own)) for own in (_OLD, _NEW))
        return absent, present, _LONE in self._run((_LONE,))

    @staticmethod
    def _leads(counts: dict[str, int]) -> bool:
        return sum(counts.get(value, 0) for value in _NEW) > sum(counts.get(v, 0) for v in _OLD)

    def _run(self, own: tuple[str, ...]) -> dict[str, int]:
        others = np.arange(_VOTERS * (len(_VALUES) - 1))
        codes = [*others // _VOTERS, *map(_VALUES.index, own * _REPEATS)]
        users = np.array([*others, *[others.size] * len(own) * _REPEATS], np.uint64)
        return self.survey.run(users, np.array(codes), _VALUES, self._entropy)

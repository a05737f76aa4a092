"""A graph's variants: which settings there are to try, and the graph that each makes."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import networkx as nx

from topoloom.errors import InputError, PlanError, suggest
from topoloom.evaluation.answers import AnswerKind
from topoloom.evaluation.task_runs import StepPath
from topoloom.graph import Graph
from topoloom.nodes.pruning import with_edges
from topoloom.nodes.steps import MAX_RETRIES
from topoloom.optimize.editing import Edited, edit
from topoloom.optimize.settings import (
    Checking,
    Knob,
    Reading,
    Setting,
    Staffing,
    Variant,
    Wording,
    knob_of,
    merged,
    name_of,
)
from topoloom.optimize.sites import Site, Survey, flow_of, jobs_in
from topoloom.workers import Worker

MAX_SETTINGS = 1_000


class Space:
    """All that the search may set.

    Args:
        prompts: More instructions to try, by step name.
        kind: How the metric reads the final answer.

    Attributes:
        choices: For each knob, the settings to try, beginning with the one as written.
    """

    def __init__(
        self, graph: Graph, survey: Survey, prompts: Mapping[str, Sequence[str]], kind: AnswerKind
    ) -> None:
        self.graph, self.kind, self._survey, self._prompts = graph, kind, survey, prompts
        self.pool = {worker.name: worker for worker in survey.pool}
        self.sites = {site.path: site for site in survey.sites(graph)}
        self.choices = {
            knob_of(written): [*dict.fromkeys([written, *_alternatives(site, written)])]
            for site in self.sites.values()
            for written in site.written
        }
        self.edited = lru_cache(maxsize=2 * MAX_SETTINGS)(self._edited)
        self._flow = flow_of(with_edges(graph.parts().nodes, graph.parts().offers))
        for step, instructions in prompts.items():
            self._add_prompts(step, instructions)
        if (total := self.size) > MAX_SETTINGS:
            raise InputError(
                f"There are {total:,} single changes to try, and the limit is {MAX_SETTINGS:,}. "
                "Offer fewer workers, or leave some steps alone with keep=."
            )

    @property
    def size(self) -> int:
        """How many single changes there are, not counting teams and output limits."""
        return sum(len(settings) - 1 for settings in self.choices.values())

    @property
    def staffed(self) -> list[StepPath]:
        return [knob.path for knob in self.choices if knob.kind == "workers"]

    @property
    def usual_workers(self) -> list[Worker]:
        return [site.worker for site in self.sites.values() if site.worker]

    @property
    def top_edges(self) -> list[Knob]:
        """The optional edges of the graph itself, and not of those inside it."""
        return [
            knob
            for knob in self.choices
            if knob.kind == "edge"
            and knob.path == jobs_in(self.graph.parts().nodes[knob.path[0]], ())[0][0]
        ]

    def narrowed(self, pool: Sequence[Worker], paused: Collection[StepPath]) -> Space:
        """With fewer workers, and with the steps that were seen to wait for a person pinned."""
        survey = dataclasses.replace(self._survey, pool=pool, paused=paused)
        return Space(self.graph, survey, self._prompts, self.kind)

    def add(self, setting: Setting) -> None:
        if setting not in (choices := self.choices[knob_of(setting)]):
            choices.append(setting)

    def written(self, knob: Knob) -> Setting:
        return self.choices[knob][0]

    def current(self, variant: Variant, knob: Knob) -> Setting:
        return next((each for each in variant if knob_of(each) == knob), self.written(knob))

    def with_settings(self, variant: Variant, settings: Iterable[Setting]) -> Variant | None:
        """The variant with these as well. None if that is no graph that can run."""
        wanted = merged([*variant, *settings])
        try:
            return self.edited(tuple(s for s in wanted if s != self.written(knob_of(s)))).variant
        except PlanError:
            return None

    def vote_kind(self, path: StepPath) -> AnswerKind:
        return self.kind if self.sites[path].is_last else "auto"

    def bearing_on(self, knob: Knob, variant: Variant) -> Variant:
        """The variant's other settings at, before or after the knob's step."""
        step = knob.path[0]
        line = {step} | nx.ancestors(self._flow, step) | nx.descendants(self._flow, step)
        return tuple(each for each in variant if each.path[0] in line and knob_of(each) != knob)

    def _edited(self, variant: Variant) -> Edited:
        return edit(self.graph, variant, self.pool)

    def _add_prompts(self, step: str, instructions: Sequence[str]) -> None:
        worded = {name_of(knob.path): knob for knob in self.choices if knob.kind == "prompt"}
        if step not in worded:
            hint = suggest(step, worded)
            raise InputError(f"prompts= names {step!r:.80}, which is no model step. {hint}")
        knob = worded[step]
        for instruction in [instructions] if isinstance(instructions, str) else instructions:
            if not isinstance(instruction, str):
                raise InputError(f"prompts= has {instruction!r:.60} for {step!r}. Give text.")
            wording = Wording(path=knob.path, instruction=instruction)
            self.edited((wording,))  # raises for a field that the step does not have
            self.add(wording)


def _alternatives(site: Site, written: Setting) -> Iterator[Setting]:
    if isinstance(written, Staffing):
        yield from (Staffing(path=site.path, workers=(each.name,)) for each in site.stand_ins)
    elif isinstance(written, Reading):
        yield written.model_copy(update={"reads": not written.reads})
    elif isinstance(written, Checking):
        more = min((written.retries or 0) + 2, MAX_RETRIES)
        # Of equals the earlier is taken, so a free verifier stays, to give its verdict.
        counts = (0, 1, more, None) if site.may_drop else (0, 1, more)
        yield from (Checking(path=site.path, retries=retries) for retries in counts)

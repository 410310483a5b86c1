"""The Beam job: record files in, one `Tally` out."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue
from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.evaluation import list_properties
from afra.evaluation.accumulator import SAMPLES, Sample, Tally, count_ranks, ranks_of
from afra.evaluation.cases import Cases, find_cases
from afra.evaluation.predictors import Panel
from afra.schemas.catalogue import NO_TIME
from afra.schemas.dataset import Dataset
from afra.schemas.errors import AfraError
from afra.schemas.metrics import LIST_LENGTH
from afra.schemas.sequences import Part
from afra.serving.client.request_builder import RequestWriter
from afra.storage.memory import release_memory, trim_heap

_CASES_AT_ONCE = 8192
_SAMPLE_HISTORY = 4
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Contest:
    models: dict[str, str]
    twins: dict[str, str]  # by the name of the model that would replace each
    twins_know_until: dict[str, int]  # a twin is not compared on cases up to this time
    run_column: str | None


def score_models(
    contest: Contest, dataset: Dataset, scratch: UPath, make_pipeline: Callable[[], beam.Pipeline]
) -> Tally:
    """The tally comes back through the file `scratch`, since the workers may be other machines."""
    scratch.parent.mkdir(parents=True, exist_ok=True)
    catalogue = dataset.catalogue
    undated = catalogue.timed and (catalogue.target.created == NO_TIME).any()
    with make_pipeline() as pipeline:
        files = pipeline | "List records" >> beam.Create(dataset.record_files)
        first_events = None
        if undated:
            per_file = files | "Find first events" >> beam.Map(_first_events, len(catalogue.target))
            first_events = AsSingleton(per_file | "Earliest" >> beam.CombineGlobally(_earliest).without_defaults())
        _ = (
            files
            | "Ask models" >> beam.ParDo(_Score(contest, str(dataset.folder)), first_events)
            | "Add up" >> beam.CombineGlobally(Tally.merge).without_defaults()
            | "Save" >> beam.Map(_save, str(scratch))
        )
    tally: Tally = pickle.loads(scratch.read_bytes())
    scratch.unlink()
    return tally


def _first_events(file: str, items: int) -> np.ndarray:
    """When each recommendable item first appears in the events trained on."""
    first = np.full(items, _NEVER)
    for block in read_blocks([file]):
        trained = (block.entity == 0) & (block.part == Part.TRAIN)
        np.minimum.at(first, block.item[trained], block.time[trained])
    return first


def _earliest(times: Iterable[np.ndarray]) -> np.ndarray:
    return reduce(np.minimum, times)


def _save(tally: Tally, path: str) -> None:
    UPath(path).write_bytes(pickle.dumps(tally))


class _Score(beam.DoFn):
    def __init__(self, contest: Contest, dataset: str) -> None:
        self._contest, self._dataset = contest, dataset

    def setup(self) -> None:
        contest = self._contest
        self._catalogue = Dataset(UPath(self._dataset)).catalogue
        target = self._catalogue.target
        self._writer = RequestWriter(self._catalogue)
        self._models, self._twins = Panel(contest.models, target), Panel(contest.twins, target)
        self._run_codes = target.first_codes(contest.run_column) if contest.run_column else None
        release_memory()  # a graph is copied many times as it loads

    def teardown(self) -> None:
        self._models = self._twins = Panel({}, self._catalogue.target)  # Beam outlives its jobs; the graphs should not

    def start_bundle(self) -> None:
        self._tally = Tally.empty(len(self._contest.models), len(self._contest.twins), len(self._catalogue.target))

    def process(self, file: str, first_events: np.ndarray | None) -> list[Tally]:
        self._born = self._catalogue.target.created
        if first_events is not None:
            self._born = np.where((self._born == NO_TIME) & (first_events != _NEVER), first_events, self._born)
        for block in read_blocks([file]):
            cases = find_cases(block, self._catalogue)
            self._tally.unavailable += cases.unavailable
            self._tally.users += len(np.unique(cases.user_hash))
            self._score(cases)
            for name, message in self._models.failures.items():
                raise AfraError(f"The export of {name} cannot answer the test cases: {message}")
        trim_heap()
        return []  # one tally per bundle, not per file: it is as long as the catalogue

    def finish_bundle(self) -> Iterator[WindowedValue]:
        tally = self._tally
        tally.not_finite, tally.ranking = set(self._models.not_finite), set(self._models.ranking)
        tally.twin_failures = dict(self._twins.failures)
        yield GlobalWindows.windowed_value(tally)

    def _score(self, cases: Cases) -> None:
        block, tally = cases.block, self._tally
        realtime = self._writer.requests(block, cases.event, k=LIST_LENGTH)
        for_twins = self._writer.requests(block, cases.event, k=LIST_LENGTH)
        batch = self._writer.requests(block, cases.event, cases.visit_start, k=LIST_LENGTH)
        earlier = self._writer.requests(block, cases.previous_visit[cases.previous_visit >= 0], k=LIST_LENGTH)
        for start in range(0, len(cases.event), _CASES_AT_ONCE):
            part = slice(start, start + _CASES_AT_ONCE)
            event, segments, users = cases.event[part], cases.segments[part], cases.user_hash[part]
            items, times = block.item[event], block.time[event]
            lists = self._models.ask(islice(realtime, len(event)))
            ranks = ranks_of(items, lists)
            count_ranks(tally.ranks[:, 0], ranks, segments, users)
            tally.add_samples(_samples(cases, part, lists))
            self._describe(lists, times)
            if self._catalogue.timed:
                tally.add_times([int(times.min()), int(times.max())])
                batch_lists = self._models.ask(islice(batch, len(event)))
                count_ranks(tally.ranks[:, 1], ranks_of(items, batch_lists), segments, users)
                came_back = batch_lists[cases.previous_visit[part] >= 0]
                last_time = self._models.ask(islice(earlier, len(came_back)))
                tally.add_to_mean("temporal_diversity", *list_properties.changes(last_time, came_back))
            if self._twins.names:
                twin_ranks = ranks_of(items, self._twins.ask(islice(for_twins, len(event))))
                for number, name in enumerate(self._twins.names):
                    fair = times > self._contest.twins_know_until.get(name, -np.inf)
                    pair = np.stack([ranks[:, self._models.names.index(name)], twin_ranks[:, number]], axis=1)
                    count_ranks(tally.twin_ranks[number], pair[fair], segments[fair], users[fair])

    def _describe(self, lists: np.ndarray, times: np.ndarray) -> None:
        for recommended, rows in zip(self._tally.recommended, lists.swapaxes(0, 1), strict=True):
            recommended[rows[rows >= 0]] = True
        if self._catalogue.timed:
            self._tally.add_to_mean("freshness", *list_properties.ages(lists, times, self._born))
        if self._run_codes is not None:
            self._tally.add_to_mean("longest_run", *list_properties.longest_runs(lists, self._run_codes))


def _samples(cases: Cases, part: slice, lists: np.ndarray) -> list[Sample]:
    """Users' last cases, drawn by hash and never by how well a model did; those with a history to show come first."""
    block, event, users = cases.block, cases.event[part], cases.user_hash[part]
    last = np.flatnonzero(np.append(cases.user_hash[1:] != cases.user_hash[:-1], True)[part])
    short = block.position[event] < 3
    samples = []
    for case in last[np.lexsort((users[last], short[last]))][:SAMPLES]:
        at, before = event[case], int(block.position[event[case]])
        shown = slice(at - min(before, _SAMPLE_HISTORY), at)
        history = list(zip(block.entity[shown].tolist(), block.item[shown].tolist(), strict=True))
        priority = (bool(short[case]), int(users[case]))
        samples.append(Sample(priority, history, before - len(history), int(block.item[at]), lists[case].copy()))
    return samples

"""The Beam job: record files in, one `Accumulator` out."""

import pickle
from collections.abc import Callable, Iterator

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue
from upath import UPath

from afra.data.sequences.records import read_blocks
from afra.evaluation.accumulator import Accumulator
from afra.evaluation.cases import find_cases
from afra.evaluation.plan import EvaluationPlan
from afra.evaluation.questions import Questions
from afra.schemas.dataset import Dataset
from afra.schemas.errors import worker_errors
from afra.storage.memory import release_memory, trim_heap


def score_models(
    plan: EvaluationPlan, dataset: Dataset, folder: UPath, make_pipeline: Callable[[], beam.Pipeline]
) -> Accumulator:
    """The plan and the result travel through files in `folder`, since the workers may be other machines."""
    folder.mkdir(parents=True, exist_ok=True)
    plan_file, result_file = folder / "plan.partial", folder / "result.partial"
    _save(plan, str(plan_file))
    with worker_errors(), make_pipeline() as pipeline:
        _ = (
            pipeline
            | "List records" >> beam.Create(dataset.record_files)
            | "Ask models" >> beam.ParDo(_AskModels(str(plan_file), str(dataset.folder)))
            | "Add up" >> beam.CombineGlobally(Accumulator.merge).without_defaults()
            | "Save" >> beam.Map(_save, str(result_file))
        )
    totals: Accumulator = pickle.loads(result_file.read_bytes())
    plan_file.unlink()
    result_file.unlink()
    return totals


def _save(value: object, path: str) -> None:
    UPath(path).write_bytes(pickle.dumps(value))


class _AskModels(beam.DoFn):
    def __init__(self, plan_file: str, dataset: str) -> None:
        self._plan_file, self._dataset = plan_file, dataset

    def setup(self) -> None:
        dataset = Dataset(UPath(self._dataset))
        self._catalogue = dataset.catalogue
        self._questions = Questions(pickle.loads(UPath(self._plan_file).read_bytes()), dataset)
        release_memory()  # a graph is copied many times as it loads

    def teardown(self) -> None:
        self.__dict__.pop("_questions", None)  # Beam outlives its jobs; the graphs should not

    def process(self, file: str) -> list[Accumulator]:
        for block in read_blocks([file]):
            for cases in find_cases(block, self._catalogue):
                self._questions.ask(cases)
        trim_heap()
        return []  # one result per bundle, not per file: it is as long as the catalogue

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield GlobalWindows.windowed_value(self._questions.take_totals())

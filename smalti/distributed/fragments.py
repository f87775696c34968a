"""A session that runs stages of distributed queries: a worker's, or the client's for the last merge."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from smalti.distributed.parcels import Parcel, TaskReport
from smalti.distributed.stages import read_fragment
from smalti.engine.runtime.prepared import Prepared
from smalti.engine.session import Session
from smalti.engine.storage.table import Table


class FragmentSession(Session):
    def __init__(self, name: str, devices: str, **options: Any) -> None:
        super().__init__(devices, **options)
        self.name = name

    def run_fragment(
        self,
        fragment: bytes,
        stored: list[Table],
        dimensions: Mapping[str, Table],
        inputs: Sequence[Sequence[Parcel]],
        kernels: bool | None = None,
    ) -> tuple[pa.Table, TaskReport]:
        """`kernels` asks for an explanation, with the generated code or without."""

        def prepare() -> Prepared:
            return self._prepared(read_fragment(fragment, stored, inputs, self.segment_rows), dimensions)

        def run() -> tuple[pa.Table, TaskReport]:
            compiled = self._kernels_compiled()
            try:
                # A plan is made for the packing of its tables, so one that reads an input serves only once.
                answer, ran = self._answer(prepare() if inputs else self._kept((fragment, *stored), prepare))
            finally:
                if inputs:
                    self._forget_unused_tables()
            received: Counter[str] = Counter()
            for parcel in (parcel for parcels in inputs for parcel in parcels if parcel.sender != self.name):
                received[parcel.sender] += parcel.data.size
            pipelines = [
                replace(each, device=f"{self.name} {each.device}") for each in answer.measurements.pipelines()
            ]
            lines = [] if kernels is None else self._explanation(ran, answer, kernels)
            compiled = self._kernels_compiled() - compiled
            return answer.table, TaskReport(
                self.name, len(answer.table), received, compiled, pipelines, lines
            )

        return self._exclusively(run)

    def explain_fragment(
        self, fragment: bytes, stored: list[Table], dimensions: Mapping[str, Table], kernels: bool
    ) -> list[str]:
        """The pipelines of a stage that has no inputs, without running them."""

        def trace() -> list[str]:
            plan = self._prepared(read_fragment(fragment, stored, [], self.segment_rows), dimensions)
            return self._explanation(self._dry_run(plan), None, kernels)

        return self._exclusively(trace)

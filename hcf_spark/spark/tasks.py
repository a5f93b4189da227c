"""What a task of the Spark engine runs: it deserializes messages, calls a kernel, and serializes its outputs."""

import gc
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hcf_spark.engine.interface import (
    Kernel,
    Partition,
    ShuffleOutput,
    build_arrow_table,
    call_kernel,
    concatenate_inputs,
    find_shuffle_outputs,
    split_rows,
)
from hcf_spark.schema import Field
from hcf_spark.spark import payload
from hcf_spark.stats.records import Record

_BATCHES_PER_MESSAGE = 100  # a million rows, by Spark's default


@dataclass(frozen=True)
class Task:
    kernel: Kernel
    input_names: tuple[str, ...]
    partition_count: int
    uses_relays: bool = False
    directory: Path | None = None  # shared by all tasks, for payload files

    @property
    def output_names(self) -> list[str]:
        return [f"output_{index}" for index in range(len(find_shuffle_outputs(self.kernel)))]

    def run(self, messages: pd.DataFrame) -> pd.DataFrame:
        """Return messages with a column for each output, so that Parquet reads one without the others."""
        sender, names = int(messages["receiver"].iloc[0]), self.output_names
        with payload.open_writer(self.directory) as write:
            sent = [
                {**dict.fromkeys(names), "receiver": receiver, "sender": sender, name: write(table)}
                for name, output in zip(names, self._call_kernel(messages), strict=False)
                for receiver, table in self._route_output(sender, output)
            ]
        return pd.DataFrame(sent, columns=["receiver", "sender", *names])

    def build_rows(self, fields: tuple[Field, ...], messages: pd.DataFrame) -> pd.DataFrame:
        frames = [build_arrow_table(columns, fields).to_pandas() for columns in self._call_kernel(messages)]
        # pandas 3 keeps text in Arrow, and Spark fails on such a column if it is empty or chunked.
        text_types = {field.name: object for field in fields if field.type == "string"}
        return (
            frames[0].astype(text_types) if frames else pd.DataFrame(columns=[field.name for field in fields])
        )

    def _call_kernel(self, messages: pd.DataFrame) -> tuple[Any, ...]:
        _freeze_imported_objects()
        messages = messages.sort_values("sender", kind="stable")
        inputs = {
            name: read_payloads(list(messages["payload"][messages["input"] == index]))
            for index, name in enumerate(self.input_names)
        }
        return call_kernel(
            self.kernel, Partition(int(messages["receiver"].iloc[0]), self.partition_count), inputs
        )

    def _route_output(
        self, sender: int, output: Record | ShuffleOutput[Any]
    ) -> Iterator[tuple[int, pa.Table]]:
        if not isinstance(output, ShuffleOutput):
            yield sender, payload.to_table(output)
        elif not self.uses_relays:
            yield from enumerate(map(payload.to_table, output.split()))
        else:
            width = _get_relay_width(self.partition_count)
            for group, first in enumerate(range(0, self.partition_count, width)):
                bounds = output.bounds[first : first + width + 1]
                table = payload.to_table(output.record.take(slice(bounds[0], bounds[-1])))
                yield sender // width * width + group, table.append_column("_bounds", [[bounds - bounds[0]]])


def merge_at_relay(partition_count: int, messages: pd.DataFrame) -> pd.DataFrame:
    """Merge what √n senders have for √n receivers, so that n partitions exchange n^1.5 messages and not n²."""
    width, relay = _get_relay_width(partition_count), int(messages["receiver"].iloc[0])
    outputs = [
        ShuffleOutput(payload.to_record(table.drop_columns("_bounds")), table["_bounds"][0].as_py())
        for table in map(payload.read_table, messages.sort_values("sender")["payload"])
    ]
    with payload.open_writer(None) as write:
        by_receiver = zip(*(output.split() for output in outputs), strict=True)
        payloads = [write(payload.to_table(records[0].join(records))) for records in by_receiver]
    receivers = relay % width * width + np.arange(len(payloads))
    return pd.DataFrame({"receiver": receivers, "sender": relay // width, "payload": payloads})


def pack_rows(
    key: str, partition_count: int, directory: Path | None, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield rows as one message per partition, so that Spark need not sort and shuffle each row."""
    while buffered := list(islice(batches, _BATCHES_PER_MESSAGE)):
        by_receiver = split_rows(pa.Table.from_batches(buffered), key, partition_count)
        with payload.open_writer(directory) as write:
            payloads = pa.array(list(map(write, by_receiver.values())), pa.binary())
        receivers = np.array(list(by_receiver), np.int32)
        yield pa.record_batch(
            [receivers, np.zeros_like(receivers), payloads], ["receiver", "sender", "payload"]
        )


def read_payloads(payloads: list[bytes]) -> Any:
    """Return the concatenation of records or of plain tables, or None without payloads."""
    tables = list(map(payload.read_table, payloads))
    return concatenate_inputs(
        [payload.to_record(table) if payload.is_record(table) else table for table in tables]
    )


def _get_relay_width(partition_count: int) -> int:
    return isqrt(partition_count - 1) + 1


@cache
def _freeze_imported_objects() -> None:
    """Spark runs a worker's garbage collector after every task, and traversing the imported modules takes 80 ms."""
    gc.freeze()

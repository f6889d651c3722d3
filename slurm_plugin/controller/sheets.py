"""Reading CSV as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from slurm_plugin.controller.inputs import first_repeat, read_text
from slurm_plugin.model.errors import FairpackError

MAX_MIB = 256
_HEADER_WITHIN_LINES = 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Row:
    place: str
    cells: Mapping[str, str]
    may_use_decimal_comma: bool

    def error(self, problem: str) -> FairpackError:
        return FairpackError(f"{self.place}: {problem}.")

    def text(self, column: str) -> str:
        if not (value := self.cells.get(column, "")):
            raise self.error(f"{column} is empty")
        return value

    def number(self, column: str, least: float = 0.0) -> float:
        written = value = self.text(column)
        if self.may_use_decimal_comma:
            if _THOUSANDS_OR_DECIMALS.fullmatch(value):
                raise self.error(
                    f'{column} is "{value}", which reads in two ways; separate the columns by commas'
                )
            value = value.replace(",", ".")
        if not _NUMBER.fullmatch(value) or not math.isfinite(float(value)):
            raise self.error(f'{column} is "{written[:40]}", but must be a plain number such as 1200 or 0.5')
        if float(value) < least:
            raise self.error(f"{column} is {written}, but must be at least {least:g}")
        return float(value)

    def count(self, column: str) -> int:
        if not (value := self.number(column, least=1)).is_integer():
            raise self.error(f"{column} is {value:g}, but must be a whole number")
        return int(value)


def read_rows(
    path: Path, columns: Collection[str], optional: Collection[str] = (), max_mib: int = MAX_MIB
) -> Iterator[Row]:
    """The rows under the first line that names all the columns, in any order and letter case."""
    text = read_text(path, max_mib)
    header_line, delimiter = _find_header(path, text, columns)
    reader = csv.reader(
        io.StringIO(text.split("\n", header_line)[-1]), delimiter=delimiter, skipinitialspace=True
    )
    try:
        names = [_column_name(cell) for cell in next(reader)]
        if repeated := first_repeat(name for name in names if name in (*columns, *optional)):
            raise FairpackError(f"{path} has two columns named {repeated}. Remove one.")
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            row = Row(
                f"{path}, line {header_line + reader.line_num}",
                dict(zip(names, stripped, strict=False)),
                delimiter == ";",
            )
            if any(stripped[len(names) :]):
                raise row.error("this row has more cells than the header")
            if any(stripped) and list(map(_column_name, cells)) != names:
                yield row
    except csv.Error as error:
        raise FairpackError(f"{path}, line {header_line + reader.line_num}: {error}.") from None


def _find_header(path: Path, text: str, columns: Collection[str]) -> tuple[int, str]:
    fewest_missing = list(columns)
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            names = {_column_name(cell.strip(' "')) for cell in line.split(delimiter)}
            missing = [column for column in columns if column not in names]
            if not missing:
                return number, delimiter
            fewest_missing = min(fewest_missing, missing, key=len)
    raise FairpackError(
        f"{path} has no column named {', '.join(fewest_missing)}. It needs: {', '.join(columns)}."
    )


def _column_name(cell: str) -> str:
    return cell.strip().lower().replace(" ", "_").replace("-", "_")

"""Tables of results, kept apart from the terminal, page or file that shows them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from statewise.report.text import number, printable


@dataclass(frozen=True)
class Number:
    """A value that is rounded for readers and exact in CSV."""

    value: float | None
    decimals: int

    def __str__(self) -> str:
        return "" if self.value is None else number(self.value, self.decimals)


@dataclass(frozen=True)
class Estimate(Number):
    interval: list[float] | None

    def __str__(self) -> str:
        if not self.interval:
            return super().__str__()
        low, high = (number(end, self.decimals) for end in self.interval)
        return f"{super().__str__()} [{low}, {high}]"


Cell = str | int | Number
Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """Rows by column title. A row may leave a column out."""

    rows: list[Row]

    @property
    def columns(self) -> dict[str, bool]:
        """The title of each column that holds anything, and whether it holds numbers."""
        kinds = {title: cell for row in self.rows for title, cell in row.items()}
        return {
            title: not isinstance(cell, str)
            for title, cell in kinds.items()
            if any(str(row.get(title, "")) for row in self.rows)
        }

    def without(self, *titles: str) -> "Table":
        return Table([{k: cell for k, cell in row.items() if k not in titles} for row in self.rows])

    def text(self, limit: int | None = None) -> list[list[str]]:
        columns = self.columns
        return [[printable(str(row.get(c, ""))) for c in columns] for row in self.rows[:limit]]


def ranked(comparison: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The variants from the highest IQM down, then those that have none."""
    variants = comparison["variants"].items()
    return dict(sorted(variants, key=lambda item: (item[1]["iqm"] is None, -(item[1]["iqm"] or 0))))


def variant_table(comparison: Mapping[str, Any]) -> Table:
    decimals = comparison["decimals"]
    rows: list[Row] = [
        {
            "Variant": name,
            "Seeds": len(variant["scores"]),
            "Failed": len(variant["failed_seeds"]),
            "IQM": Estimate(variant["iqm"], decimals, variant["interval"]),
            "Cost": Number(variant.get("cost"), decimals),
            "Largest fall": Estimate(
                variant["steadiness"], decimals, variant["steadiness_interval"]
            ),
        }
        for name, variant in ranked(comparison).items()
    ]
    return Table(rows)


def pair_table(comparison: Mapping[str, Any]) -> Table:
    decimals = comparison["decimals"]
    rows: list[Row] = [
        {
            "Variant": pair["first"],
            "Against": pair["second"],
            "Difference": Estimate(pair["difference"], decimals, pair["difference_interval"]),
            "P(improvement)": Estimate(pair["probability"], 2, pair["probability_interval"]),
            "Outcome": pair["outcome"],
        }
        for pair in comparison["pairs"]
    ]
    return Table(rows)


def legend(comparison: Mapping[str, Any]) -> str:
    """What the columns of `variant_table` mean."""
    text = (
        f"IQM is the interquartile mean of the {comparison['measure']} over seeds, with its 95% "
        "interval. Largest fall is from a seed's best evaluation so far; lower is steadier."
    )
    optimum = comparison.get("optimum_cost")
    return text + (f" The optimum cost is {optimum}." if optimum else "")

"""Reads a data folder's segments with DuckDB, and prints as JSON what they add up to."""

import json
import sys
import time

import duckdb

BY_SERVICE = """
    SELECT texts[list_position(keys, 'service_name')], sum(value * period)
    FROM samples
    JOIN series ON (series.segment, series.id) = (samples.segment, samples.series)
    JOIN labels ON (labels.segment, labels.id) = (series.segment, series.process)
    WHERE event = 'cpu-clock' AND unit = 'nanoseconds' GROUP BY ALL
"""
BY_LEAF = """
    SELECT name, sum(value * period)
    FROM samples
    JOIN series ON (series.segment, series.id) = (samples.segment, samples.series)
    JOIN stacks ON (stacks.segment, stacks.id) = (samples.segment, samples.stack)
    JOIN locations AS l ON (l.segment, l.id) = (stacks.segment, stacks.locations[-1])
    JOIN functions AS f ON (f.segment, f.id) = (l.segment, l.functions[1])
    WHERE event = 'cpu-clock' AND unit = 'nanoseconds' GROUP BY ALL
"""


def connect(data: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect()
    for table in ["samples", "series", "labels", "stacks", "locations", "functions"]:
        files = database.read_parquet(
            f"{data}/segments/*/{table}*.parquet", filename=True
        )
        files.select("*, parse_dirpath(filename) AS segment").create_view(table)
    return database


def time_sum_by_stack(data: str) -> dict[str, object]:
    """The best of three runs. It neither tells segments apart nor names a frame."""
    database = duckdb.connect()
    database.read_parquet(f"{data}/segments/*/samples*.parquet").create_view("samples")
    sums = "SELECT stack, sum(value) AS total FROM samples GROUP BY stack"
    times = []
    for _ in range(3):
        start = time.perf_counter()
        rows = database.sql(sums).fetchall()
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "total": sum(total for _, total in rows)}


def totals(data: str) -> dict[str, object]:
    database = connect(data)
    return {
        "services": dict(database.sql(BY_SERVICE).fetchall()),
        "leaves": dict(database.sql(BY_LEAF).fetchall()),
    }


if __name__ == "__main__":
    command, folder = sys.argv[1:]
    print(json.dumps({"totals": totals, "time": time_sum_by_stack}[command](folder)))

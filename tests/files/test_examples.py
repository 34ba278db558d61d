import shutil
from pathlib import Path

import pytest

import levada_engine

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.mark.parametrize(
    ("job", "output", "expected"),
    [
        (
            "csv-export.yaml",
            "prices-for-excel.csv",
            '\ufeffsku,price,valid from\r\n007,"1.234,50",01/02/2026\r\n008,"0,99",03/04/2026\r\n',
        ),
        (
            "json-records.yaml",
            "orders.jsonl",
            '{"id":9007199254740993,"total":12.50,"city":"Porto"}\n{"id":2,"total":3}\n',
        ),
    ],
)
def test_example(job, output, expected):
    shutil.copytree(EXAMPLES / "text-data", "text-data")
    levada_engine.run(shutil.copy(EXAMPLES / job, job))
    assert Path(output).read_bytes().decode() == expected

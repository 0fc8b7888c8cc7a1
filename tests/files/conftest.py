import pytest

from polars_outliers.files import read_table


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and read it."""

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read

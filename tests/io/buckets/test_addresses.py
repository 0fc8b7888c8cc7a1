"""Reading an address, which sends no request."""

import pickle
from pathlib import Path

import pytest

from polars_outliers import OutlierError
from polars_outliers.io.buckets import place


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_an_address_works_like_a_path(scheme):
    text = f"{scheme}://sales/in/a b.parquet"
    address = place(text, base="elsewhere")
    assert (str(address), address.name, address.suffix) == (text, "a b.parquet", ".parquet")
    assert address == place(Path(text)) == place(f"{scheme}://sales/in/") / address.name
    assert pickle.loads(pickle.dumps(address)) == address


@pytest.mark.parametrize(
    "text",
    [
        "s3://id:hunter2@sales/a.parquet",
        "s3://id:hunter2/+@sales/a.parquet",
        "az://sales/a.parquet?sv=1&sig=hunter2",
        "https://id:hunter2@example.com/a.parquet",
        "s3://",
        "s3://*/a.parquet",
        "s3://sales/../a.parquet",
        "s3://sales/in//a.parquet",
        "s3://sales//a.parquet",
        "s3://sales/./a.parquet",
    ],
)
def test_what_is_no_address_is_refused_without_its_secret(text):
    with pytest.raises(OutlierError) as caught:
        place(text)
    assert "hunter2" not in str(caught.value)

import pytest

from ccopt.tables.options import ReadOptions
from ccopt.tables.reader import read_table


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as the file data.csv."""

    def read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options))

    return read

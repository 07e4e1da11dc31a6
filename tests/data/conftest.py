import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def saved(tmp_path):
    """Saves text, bytes or an Arrow table, and gives the file."""

    def save(content, name="log.csv"):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return save

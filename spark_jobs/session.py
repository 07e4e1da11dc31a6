"""Starting Spark, and turning its failures into messages."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tagnn.errors import UserError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_JAVA = 17
_ROWS_A_TASK = 500_000
_SQL = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
# Spark unpacks its codecs into its scratch folder, and reports a failure there as a missing library.
_FULL_DISK = r"No space left on device|File too large|Disk quota exceeded|no [\w-]+ in java\.library\.path"
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}


def start() -> "SparkSession":
    """Join the master that spark-submit names, or run locally, on loopback only."""
    try:
        from pyspark import SparkConf, SparkContext
        from pyspark.logger import PySparkLogger
        from pyspark.sql import SparkSession
    except ImportError:
        raise UserError("preparing a log needs PySpark. Install tagnn with its 'spark' extra.") from None
    warnings.filterwarnings("ignore", message=".*pandas.*", module="pyspark")
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # They print errors that we explain.
        PySparkLogger.getLogger(name).disabled = True
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM, and holds the user's settings
        SparkContext._ensure_initialized()
        conf = SparkConf()
        conf.setIfMissing("spark.log.level", "OFF" if is_local(conf.get("spark.master")) else "ERROR")
    else:
        _check_java()
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        conf = SparkConf().set("spark.driver.memory", f"{_local_memory_mb()}m")
        quiet = Path(__file__).with_name("quiet.properties").as_uri()
        conf.set("spark.driver.defaultJavaOptions", f"-XX:+UseParallelGC -Dlog4j2.configurationFile={quiet}")
    if is_local(conf.get("spark.master")):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for key, value in _LOOPBACK.items():
            conf.setIfMissing(key, value)
    conf.setIfMissing("spark.ui.showConsoleProgress", "false")
    with nullcontext() if "PYSPARK_GATEWAY_PORT" in os.environ else _stderr_set_aside():
        return SparkSession.builder.appName("tagnn").config(conf=conf.setAll(list(_SQL.items()))).getOrCreate()


@contextmanager
def _stderr_set_aside() -> Iterator[None]:
    """A JVM that starts in this block prints no banners or traces. Its errors reach us as exceptions."""
    with tempfile.TemporaryFile() as file, open(os.dup(2), "wb") as usual:
        os.dup2(file.fileno(), 2)
        try:
            yield
        except Exception as error:
            file.seek(0)
            said = " ".join(file.read().decode(errors="replace").splitlines()[-5:])
            raise UserError(f"Spark did not start: {' '.join(str(error).splitlines()[:2])} {said}") from None
        finally:
            os.dup2(usual.fileno(), 2)


def is_local(master: str | None) -> bool:
    return not master or master.partition("[")[0] == "local"


def size_shuffles(spark: "SparkSession", rows: int) -> None:
    """Spark's 200 partitions are too many for a small log and too few for a huge one."""
    if not spark.sparkContext.getConf().contains("spark.sql.shuffle.partitions"):
        partitions = max(spark.sparkContext.defaultParallelism, rows // _ROWS_A_TASK)
        spark.conf.set("spark.sql.shuffle.partitions", str(partitions))


@contextmanager
def user_errors() -> Iterator[None]:
    """A ``UserError`` raised on an executor reaches the driver as text inside a trace."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        if found := re.search(r"(?:tagnn\.errors\.\w+Error: |OSError: (?=can't write))(.*)", str(error)):
            raise UserError(found[1]) from None
        if found := re.search(_FULL_DISK, str(error)):
            raise UserError(
                f"Spark can't write its files ({found[0]}). Make room in the output's folder and in Spark's "
                "scratch folder (SPARK_LOCAL_DIRS, or /tmp), and repeat the command."
            ) from None
        if found := re.search(r"Class \S*S3AFileSystem not found|No FileSystem for scheme \S+", str(error)):
            raise UserError(
                f"Spark lacks the connector for this store ({found[0]}). Add it, or set data.cache."
            ) from None
        raise


def _local_memory_mb() -> int:
    """A gigabyte for each core, within a quarter of the machine or container. Spark spills what doesn't fit."""
    import psutil

    limit = psutil.virtual_memory().total
    if os.path.exists(quota := "/sys/fs/cgroup/memory.max"):
        with open(quota) as file:
            limit = min(limit, int(file.read().replace("max", str(limit))))
    return int(max(1024, min(limit // 4 >> 20, 1024 * (os.cpu_count() or 1))))


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr if java else ""
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < _JAVA:
        raise UserError(
            f"preparing a log needs Java {_JAVA} or later, and {'an older one' if version else 'none'} was found. "
            "Install it (apt install default-jre-headless, or brew install openjdk@17), or point JAVA_HOME at it."
        )

"""The PySpark jobs."""

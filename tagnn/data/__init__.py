"""Raw logs, the prepared format and its loader. Nothing here needs torch or Spark."""

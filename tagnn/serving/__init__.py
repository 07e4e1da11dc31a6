"""Recommending from a model folder. Nothing here needs Java, Spark, Ray or Lightning."""

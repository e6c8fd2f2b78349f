"""Benchmarks, written against the public interface only."""

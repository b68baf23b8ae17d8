"""Seeded fuzzers: of whole programs, and of the readers of files. See docs/reliability.md."""

"""Mortar against its CPU peers. docs/performance.md has the method."""

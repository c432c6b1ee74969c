"""Tests of installing, upgrading, replicating and failing servers."""

"""Tests of the ways in which Moorage is installed and deployed."""

"""Exports, restores, rebuilding Redis from the topics, and checking what is stored."""

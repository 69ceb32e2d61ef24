"""Clusters that other systems run: reads their exports, and says them as commands."""

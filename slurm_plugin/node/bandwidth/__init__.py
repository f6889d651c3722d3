"""Rationing a node's link between the tasks that saturate it."""

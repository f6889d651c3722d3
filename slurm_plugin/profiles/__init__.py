"""Where speeds come from."""

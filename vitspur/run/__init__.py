"""One run: its folder, its training loop and its evaluation."""

"""Each repair fits a new head. `planning.REPAIRS` lists them."""

"""An env's `reset` and `step`, from their arguments and state to a program."""

"""Objects need an env around them, so their table entries have envs in place of rows."""

CALLED_IN = ("test_clock_and_entropy.py", "test_objects.py", "test_pandas.py", "test_strings.py")
INDIRECT = {"__iter__", "refuse", "refuse_at_run_time", "start", "step", "stop", "substitute_for"}
INDIRECT |= {"interleaved", "reduced", "spell"}

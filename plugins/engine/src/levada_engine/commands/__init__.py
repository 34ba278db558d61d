"""The commands. `--help` imports these modules, so they import the engine only when called."""

"""From a job file to checked components."""

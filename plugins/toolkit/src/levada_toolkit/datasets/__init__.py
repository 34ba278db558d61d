"""Data sets: folders of files that hold one table, partitioned or not."""

"""What `file_reader` and `file_writer` are made of."""

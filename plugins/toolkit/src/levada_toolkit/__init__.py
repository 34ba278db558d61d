"""What Levada plugins share: exact JSON, lossless conversion, paths and files."""

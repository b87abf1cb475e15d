"""What a build makes, as plain data, and the files that hold it."""

"""The installed TensorRT: loading it, its log, its plugins, and what each release can do."""

"""The passes that every build takes, which leave only what TensorRT has layers for."""

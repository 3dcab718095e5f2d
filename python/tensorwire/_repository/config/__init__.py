"""The config files of TensorFlow Serving and Triton."""

//! The tensors in model files.

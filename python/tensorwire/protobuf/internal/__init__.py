"""What programs name of `google.protobuf.internal`, mostly in annotations and type checks."""

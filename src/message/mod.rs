//! Schema tables and validation for the drop-in message classes.

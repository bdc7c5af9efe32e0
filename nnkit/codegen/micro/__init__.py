"""A model as source files for TFLite Micro."""

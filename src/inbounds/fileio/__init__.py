"""File handling that `archive` and `convert` share: inputs, batches, output paths and atomic writes."""

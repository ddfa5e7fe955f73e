"""From a batch's bytes to what the user gets: tensors on a device, in the samples' own structure."""

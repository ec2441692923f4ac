"""Files, catalogues, pasted text, logs and probes, read into the core types."""

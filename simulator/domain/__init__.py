"""The core types: model, machine, workload and schedule. Nothing here reads or prints."""

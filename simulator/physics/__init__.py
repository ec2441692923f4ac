"""A schedule and a machine go in; bytes and seconds come out."""

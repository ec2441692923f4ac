"""Commands and configuration snippets as people paste them. Nothing is executed."""

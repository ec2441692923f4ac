"""Each module answers the question of one view, as cards of parts."""

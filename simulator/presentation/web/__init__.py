"""The web page: a second front end on the same studies, which keeps no state."""

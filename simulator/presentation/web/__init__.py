"""The web page is a second front end on the same studies, and keeps no state."""

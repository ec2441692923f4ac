"""Each engine's flags, defaults and rules. Settings go in; a schedule comes out."""

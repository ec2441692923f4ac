"""Each engine's flags, defaults and rules. Settings go in, and a schedule comes out.

`base.py` says what an engine must do, and each folder holds one engine or one family. The other
modules are tools that any engine may call.
"""

"""From a file of measured speeds to jobs that can be simulated, in these stages.

1. `formats` tells which tool wrote the text, and finds a run record for each speed.
2. `remarks` finds commands and sentences around them, which `statements` applies by `precedence`.
3. `record` checks a record and makes its job, on the machine that `hardware` describes.
4. `reading` joins both with what the user states, and `placement` infers what the tool left out.
5. `writing` turns the result back into a record that stands alone.
"""

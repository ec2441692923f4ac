"""From what people say about a computer to a `Machine`, in these stages.

1. `description` checks what was said. `load` gets that from Python or a file, `detect` from this
   computer, and `completion` adds what a log shows.
2. `catalogue` and `gpus` find the parts by name, with help from `spellings` and `relatives`.
3. `assemble` settles the `cards`, the `host` and any GPU inside the CPU (`chips`), and notes what
   it assumes.
4. `figures` changes a finished machine, for a sweep or a what-if.
"""

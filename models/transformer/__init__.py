"""One transformer. `afra`, `afra_paper`, `mars` and `sasrec` are settings of it."""

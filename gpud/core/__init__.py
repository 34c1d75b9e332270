"""The reconcile loop and its data. Knows no kind."""

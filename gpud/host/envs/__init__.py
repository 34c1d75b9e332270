"""What it takes to build a conda environment as its owner, beside the loop."""

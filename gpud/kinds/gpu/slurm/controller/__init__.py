"""On `[slurm] controller`: setting the Gres= that drained nodes ask for, and reloading Slurm."""

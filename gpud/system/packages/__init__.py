"""The package manager, apt or dnf: what it has, what it would do, and having it do that."""

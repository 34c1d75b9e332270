"""iSCSI sessions and their disks."""

/* Drives nothing. Like NVIDIA's, it loads only on an nvidia of its own version. */
#include <linux/module.h>

extern const char *nvidia_version;

static int __init uvm_init(void)
{
    return strcmp(nvidia_version, DRIVER_VERSION) == 0 ? 0 : -EINVAL;
}

static void __exit uvm_exit(void)
{
}

module_init(uvm_init);
module_exit(uvm_exit);
MODULE_DESCRIPTION("Stand-in for NVIDIA's unified memory driver");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(DRIVER_VERSION);

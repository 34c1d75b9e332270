/* Drives nothing. Built before the network driver, it compiles and then refuses to load. */
#include <linux/module.h>

extern const char *nvidia_version;
int ib_register_peer_memory_client(const char *version);

static int __init peermem_init(void)
{
#ifdef HAS_PEER_MEMORY
    return ib_register_peer_memory_client(nvidia_version);
#else
    return -EINVAL;
#endif
}

static void __exit peermem_exit(void)
{
}

module_init(peermem_init);
module_exit(peermem_exit);
MODULE_DESCRIPTION("Stand-in for NVIDIA's GPUDirect RDMA driver");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(DRIVER_VERSION);

/* Drives nothing. It has the interface that OFED adds, and the kernel's own module lacks. */
#include <linux/module.h>

int ib_register_peer_memory_client(const char *version);

int ib_register_peer_memory_client(const char *version)
{
    pr_info("ib_uverbs: peer memory of driver %s\n", version);
    return 0;
}
EXPORT_SYMBOL(ib_register_peer_memory_client);

MODULE_DESCRIPTION("Stand-in for OFED's verbs");
MODULE_LICENSE("Dual BSD/GPL");

/* Drives nothing. It publishes a driver version and NVSwitches where NVIDIA's module does. */
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

static unsigned int switches = 4;
module_param(switches, uint, 0444);
MODULE_PARM_DESC(switches, "How many NVSwitches the board has");

static int show_version(struct seq_file *file, void *unused)
{
    seq_puts(file, "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " DRIVER_VERSION
                   "  Release Build  (root@dgx-lab)  Sat May 24 07:03:13 UTC 2025\n"
                   "GCC version:  gcc version " __VERSION__ "\n");
    return 0;
}

static int __init nvidia_init(void)
{
    struct proc_dir_entry *devices;
    unsigned int index;

    proc_create_single("version", 0444, proc_mkdir("driver/nvidia", NULL), show_version);
    devices = proc_mkdir("devices", proc_mkdir("driver/nvidia-nvswitch", NULL));
    for (index = 0; index < switches; index++) {
        char address[24];

        snprintf(address, sizeof(address), "0000:%02x:00.0", 7 + index);
        proc_mkdir(address, devices);
    }
    return 0;
}

static void __exit nvidia_exit(void)
{
    remove_proc_subtree("driver/nvidia-nvswitch", NULL);
    remove_proc_subtree("driver/nvidia", NULL);
}

module_init(nvidia_init);
module_exit(nvidia_exit);
MODULE_DESCRIPTION("Stand-in for the NVIDIA driver");
MODULE_LICENSE("Apache-2.0");
MODULE_VERSION(DRIVER_VERSION);

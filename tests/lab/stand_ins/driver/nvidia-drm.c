/* Drives nothing. Like NVIDIA's, it depends on nvidia, and only root can read its parameter. */
#include <linux/module.h>

extern const char *nvidia_version;

static bool modeset;
module_param(modeset, bool, 0400);
MODULE_PARM_DESC(modeset, "Whether it would open the GPUs");

static int __init nvidia_drm_init(void)
{
    pr_info("nvidia-drm: loaded on driver %s\n", nvidia_version);
    return 0;
}

static void __exit nvidia_drm_exit(void)
{
}

module_init(nvidia_drm_init);
module_exit(nvidia_drm_exit);
MODULE_DESCRIPTION("Stand-in for NVIDIA's DRM driver");
MODULE_LICENSE("Apache-2.0");

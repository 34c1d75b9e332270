/* Destroys every instance and turns MIG off, as nvidia-mig-manager does for all-disabled. */
#include "abi.h"

#include <stdio.h>

enum { GI_IDS = 15, CI_IDS = 8 };

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *device);
Result nvmlDeviceGetGpuInstanceById(Handle device, unsigned id, Handle *gi);
Result nvmlGpuInstanceGetComputeInstanceById(Handle gi, unsigned id, Handle *ci);
Result nvmlComputeInstanceDestroy(Handle ci);
Result nvmlGpuInstanceDestroy(Handle gi);
Result nvmlDeviceSetMigMode(Handle device, unsigned mode, Result *activation);

/* An instance that is in use stays, and then the change of mode is refused. */
static Result disable(Handle device)
{
    Handle gi, ci;
    for (unsigned gi_id = 0; gi_id < GI_IDS; gi_id++) {
        if (nvmlDeviceGetGpuInstanceById(device, gi_id, &gi) != SUCCESS)
            continue;
        for (unsigned ci_id = 0; ci_id < CI_IDS; ci_id++)
            if (nvmlGpuInstanceGetComputeInstanceById(gi, ci_id, &ci) == SUCCESS)
                nvmlComputeInstanceDestroy(ci);
        nvmlGpuInstanceDestroy(gi);
    }
    Result activation;
    Result result = nvmlDeviceSetMigMode(device, 0, &activation);
    return result == SUCCESS ? activation : result;
}

int main(void)
{
    Handle device;
    Result result = nvmlInitWithFlags(0);
    for (unsigned index = 0; result == SUCCESS; index++) {
        if (nvmlDeviceGetHandleByIndex_v2(index, &device) != SUCCESS)
            return 0;
        result = disable(device);
    }
    fprintf(stderr, "Cannot apply all-disabled: %s\n", nvmlErrorString(result));
    return 1;
}

/* MIG devices: one for each compute instance, in ascending order of GPU instance id. */
#include "call.h"

#include <stdio.h>

enum { GI_IDS = 15 };

bool find_mig_device(const Gpu *gpu, unsigned position, int *start, int *ci_id)
{
    for (int gi_id = 0; gi_id < GI_IDS; gi_id++)
        for (*start = 0; *start < gpu->slots; ++*start) {
            if (!gpu->gis[*start].exists || gi_id_at(gpu, *start) != gi_id)
                continue;
            for (*ci_id = 0; *ci_id < MAX_CIS; ++*ci_id)
                if (gpu->gis[*start].cis[*ci_id].exists && position-- == 0)
                    return true;
        }
    return false;
}

/* Like the real one it depends on the position alone, so another profile can inherit it. */
void format_mig_uuid(const Gpu *gpu, int start, int ci_id, char uuid[48])
{
    snprintf(uuid, 48, "MIG-%.8s-%02x%02x-5%.21s", gpu->uuid + 4, gi_id_at(gpu, start) & 0xFF,
             gpu->gis[start].cis[ci_id].start & 0xFF, gpu->uuid + 19);
}

static unsigned most_mig_devices(const Gpu *gpu)
{
    int most = 0;
    for (int index = 0; index < gpu->profile_count; index++)
        if (gpu->profiles[index].slices > most)
            most = gpu->profiles[index].slices;
    return gpu->mode ? most : 0;
}

EXPORT Result nvmlDeviceGetMaxMigDeviceCount(Handle device, unsigned *count)
{
    QUERY(device, GPU_HANDLE);
    *count = most_mig_devices(call.gpu);
    return SUCCESS;
}

EXPORT Result nvmlDeviceGetMigDeviceHandleByIndex(Handle device, unsigned position,
                                                  Handle *mig_device)
{
    QUERY(device, GPU_HANDLE | NEEDS_MIG_ON);
    if (position >= most_mig_devices(call.gpu))
        return INVALID_ARGUMENT;
    int start, ci_id;
    if (!find_mig_device(call.gpu, position, &start, &ci_id))
        return call.state->invalid_gaps ? INVALID_ARGUMENT : NOT_FOUND;
    *mig_device = make_handle(MIG_HANDLE, call.index, start, ci_id);
    return SUCCESS;
}

EXPORT Result nvmlDeviceIsMigDeviceHandle(Handle device, unsigned *is_mig_device)
{
    QUERY(device, DEVICE_HANDLE);
    *is_mig_device = call.ci != NULL;
    return SUCCESS;
}

EXPORT Result nvmlDeviceGetGpuInstanceId(Handle device, unsigned *id)
{
    QUERY(device, DEVICE_HANDLE);
    if (!call.ci)
        return NOT_SUPPORTED;
    *id = gi_id_at(call.gpu, call.start);
    return SUCCESS;
}

EXPORT Result nvmlDeviceGetComputeInstanceId(Handle device, unsigned *id)
{
    QUERY(device, DEVICE_HANDLE);
    if (!call.ci)
        return NOT_SUPPORTED;
    *id = call.ci_id;
    return SUCCESS;
}

/* The multiprocessors are the compute instance's; the engines and memory are shared. */
EXPORT Result nvmlDeviceGetAttributes_v2(Handle device, DeviceAttributes *attributes)
{
    QUERY(device, DEVICE_HANDLE);
    if (!call.ci)
        return NOT_SUPPORTED;
    const Profile *profile = profile_at(call.gpu, call.start);
    const CiProfile *ci_profile = &profile->ci_profiles[call.ci->profile];
    *attributes = (DeviceAttributes){
        .sms = ci_profile->sms,
        .engines.copy = profile->slices,
        .gi_slices = profile->slices,
        .ci_slices = ci_profile->slices,
        .memory_mib = profile->memory_mib,
    };
    return SUCCESS;
}

/* GPU instances: profiles, placements, listing, creation and destruction. */
#include "call.h"

#include <stdio.h>
#include <string.h>

const Profile *profile_at(const Gpu *gpu, int start)
{
    return &gpu->profiles[gpu->gis[start].profile_index];
}

/* Ids number a binary tree over memory: the whole GPU is 0, halves 1-2, quarters 3-6... */
int gi_id_at(const Gpu *gpu, int start)
{
    int size = profile_at(gpu, start)->size;
    int parts = gpu->slots / size, position = start / size;
    return parts - 1 + (gpu->swapped_halves ? position ^ parts / 2 : position);
}

static const Profile *profile_with_id(const Gpu *gpu, unsigned id)
{
    for (int index = 0; index < gpu->profile_count; index++)
        if ((unsigned)gpu->profiles[index].id == id)
            return &gpu->profiles[index];
    return NULL;
}

static Result profile_with_enum(const Call *call, unsigned enum_value, const Profile **profile)
{
    const Gpu *gpu = call->gpu;
    if (enum_value >= GI_PROFILE_ENUMS)
        return INVALID_ARGUMENT;
    for (*profile = gpu->profiles; *profile < gpu->profiles + gpu->profile_count; ++*profile)
        if ((unsigned)(*profile)->enum_value == enum_value)
            return SUCCESS;
    return call->state->invalid_gaps ? INVALID_ARGUMENT : NOT_SUPPORTED;
}

#define PROFILE_FIELDS(profile)                                                          \
    .id = (profile)->id, .slices = (profile)->slices, .most = (profile)->most,           \
    .sms = (profile)->sms, .engines.copy = (profile)->slices,                            \
    .memory_mib = (profile)->memory_mib

EXPORT Result nvmlDeviceGetGpuInstanceProfileInfo(Handle device, unsigned enum_value,
                                                  GiProfileInfo *info)
{
    QUERY(device, GPU_HANDLE | NEEDS_MIG_SUPPORT);
    if (!call.gpu->mode && call.state->old_driver)
        return NOT_SUPPORTED;
    const Profile *profile;
    Result result = profile_with_enum(&call, enum_value, &profile);
    if (result == SUCCESS)
        *info = (GiProfileInfo){PROFILE_FIELDS(profile)};
    return result;
}

EXPORT Result nvmlDeviceGetGpuInstanceProfileInfoV(Handle device, unsigned enum_value,
                                                   GiProfileInfoV2 *info)
{
    QUERY(device, GPU_HANDLE | NEEDS_MIG_ON);
    if (info->version != VERSION_WORD(GiProfileInfoV2, 2))
        return INVALID_ARGUMENT;
    const Profile *profile;
    Result result = profile_with_enum(&call, enum_value, &profile);
    if (result == SUCCESS) {
        *info = (GiProfileInfoV2){.version = info->version, PROFILE_FIELDS(profile)};
        snprintf(info->name, sizeof info->name, "MIG %s", profile->name);
    }
    return result;
}

Result list_placements(int start_mask, int size, Placement *placements, unsigned *count)
{
    *count = 0;
    for (int start = 0; start < MAX_SLOTS; start++) {
        if (!(start_mask >> start & 1))
            continue;
        if (placements)
            placements[*count] = (Placement){start, size};
        ++*count;
    }
    return SUCCESS;
}

EXPORT Result nvmlDeviceGetGpuInstancePossiblePlacements_v2(Handle device, unsigned profile_id,
                                                            Placement *placements,
                                                            unsigned *count)
{
    QUERY(device, GPU_HANDLE | NEEDS_MIG_SUPPORT | NEEDS_ROOT);
    if (!call.gpu->mode && call.state->old_driver)
        return NOT_SUPPORTED;
    const Profile *profile = profile_with_id(call.gpu, profile_id);
    if (!profile)
        return INVALID_ARGUMENT;
    return list_placements(profile->start_mask, profile->size, placements, count);
}

EXPORT Result nvmlDeviceGetGpuInstances(Handle device, unsigned profile_id, Handle *instances,
                                        unsigned *count)
{
    QUERY(device, GPU_HANDLE | NEEDS_MIG_ON | NEEDS_ROOT);
    const Profile *profile = profile_with_id(call.gpu, profile_id);
    if (!profile || !instances || !count)
        return INVALID_ARGUMENT;
    *count = 0;
    for (int start = 0; start < call.gpu->slots; start++)
        if (call.gpu->gis[start].exists && profile_at(call.gpu, start) == profile)
            instances[(*count)++] = make_handle(GI_HANDLE, call.index, start, 0);
    return SUCCESS;
}

EXPORT Result nvmlDeviceGetGpuInstanceById(Handle device, unsigned id, Handle *instance)
{
    QUERY(device, GPU_HANDLE | NEEDS_MIG_ON | NEEDS_ROOT);
    for (int start = 0; start < call.gpu->slots; start++)
        if (call.gpu->gis[start].exists && (unsigned)gi_id_at(call.gpu, start) == id) {
            *instance = make_handle(GI_HANDLE, call.index, start, 0);
            return SUCCESS;
        }
    return NOT_FOUND;
}

EXPORT Result nvmlGpuInstanceGetInfo(Handle instance, GiInfo *info)
{
    QUERY(instance, GI_HANDLE | NEEDS_ROOT);
    const Profile *profile = profile_at(call.gpu, call.start);
    *info = (GiInfo){
        .device = make_handle(GPU_HANDLE, call.index, 0, 0),
        .id = gi_id_at(call.gpu, call.start),
        .profile_id = profile->id,
        .placement = {call.start, profile->size},
    };
    return SUCCESS;
}

static bool starves_of_media_engines(const Profile *taker, const Profile *neighbour)
{
    return strstr(taker->name, "+me.all") && !strstr(neighbour->name, "-me");
}

static bool has_room(const Gpu *gpu, const Profile *profile, int start)
{
    int siblings = 0;
    for (int other_start = 0; other_start < gpu->slots; other_start++) {
        if (!gpu->gis[other_start].exists)
            continue;
        const Profile *other = profile_at(gpu, other_start);
        if (start < other_start + other->size && other_start < start + profile->size)
            return false;
        if (starves_of_media_engines(profile, other) || starves_of_media_engines(other, profile))
            return false;
        siblings += other == profile;
    }
    return siblings < profile->most;
}

static Result create(Call *call, unsigned profile_id, const Placement *placement, Handle *instance)
{
    Gpu *gpu = call->gpu;
    const Profile *profile = profile_with_id(gpu, profile_id);
    if (!profile || !placement || !instance)
        return INVALID_ARGUMENT;
    unsigned start = placement->start;
    snprintf(call->subject, sizeof call->subject, "%s@%u", profile->name, start);
    if (start >= MAX_SLOTS || !(profile->start_mask >> start & 1) ||
        placement->size != (unsigned)profile->size)
        return INVALID_ARGUMENT;
    if (!has_room(gpu, profile, start))
        return INSUFFICIENT_RESOURCES;
    gpu->gis[start] = (Gi){.exists = true, .profile_index = profile - gpu->profiles};
    *instance = make_handle(GI_HANDLE, call->index, start, 0);
    return SUCCESS;
}

EXPORT Result nvmlDeviceCreateGpuInstanceWithPlacement(Handle device, unsigned profile_id,
                                                       const Placement *placement,
                                                       Handle *instance)
{
    Call call = {.name = __func__, .mutation = "create_gi"};
    Result refusal = call_begin(&call, device, GPU_HANDLE | NEEDS_MIG_ON | NEEDS_ROOT);
    return call_commit(&call, refusal ? refusal : create(&call, profile_id, placement, instance));
}

static Result destroy(Call *call)
{
    snprintf(call->subject, sizeof call->subject, "%s@%d",
             profile_at(call->gpu, call->start)->name, call->start);
    for (int id = 0; id < MAX_CIS; id++)
        if (call->gi->cis[id].exists)
            return IN_USE;
    if (instance_is_held(call->gpu, call->start, NOWHERE))
        return IN_USE;
    call->gi->exists = false;
    return SUCCESS;
}

EXPORT Result nvmlGpuInstanceDestroy(Handle instance)
{
    Call call = {.name = __func__, .mutation = "destroy_gi"};
    Result refusal = call_begin(&call, instance, GI_HANDLE | NEEDS_ROOT);
    return call_commit(&call, refusal ? refusal : destroy(&call));
}

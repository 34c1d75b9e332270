/* Compute instances. Their profile ids equal their enums, as on all hardware seen so far. */
#include "call.h"

#include <stdio.h>

void format_ci_name(const Profile *profile, int ci_profile, char name[48])
{
    int slices = profile->ci_profiles[ci_profile].slices;
    if (slices == profile->slices)
        snprintf(name, 48, "%s", profile->name);
    else
        snprintf(name, 48, "%dc.%s", slices, profile->name);
}

static const CiProfile *offered(const Call *call)
{
    return profile_at(call->gpu, call->start)->ci_profiles;
}

static Result check_offered(const Call *call, unsigned id)
{
    if (id >= CI_PROFILE_ENUMS)
        return INVALID_ARGUMENT;
    if (offered(call)[id].slices)
        return SUCCESS;
    return call->state->invalid_gaps ? INVALID_ARGUMENT : NOT_SUPPORTED;
}

static Result describe(const Call *call, unsigned id, unsigned engine_profile, CiProfileInfo *info)
{
    Result result = engine_profile == 0 ? check_offered(call, id) : INVALID_ARGUMENT;
    if (result != SUCCESS)
        return result;
    const CiProfile *profile = &offered(call)[id];
    *info = (CiProfileInfo){
        .id = id,
        .slices = profile->slices,
        .most = profile_at(call->gpu, call->start)->slices / profile->slices,
        .sms = profile->sms,
    };
    return SUCCESS;
}

EXPORT Result nvmlGpuInstanceGetComputeInstanceProfileInfo(Handle gi, unsigned enum_value,
                                                           unsigned engine_profile,
                                                           CiProfileInfo *info)
{
    QUERY(gi, GI_HANDLE);
    return describe(&call, enum_value, engine_profile, info);
}

EXPORT Result nvmlGpuInstanceGetComputeInstanceProfileInfoV(Handle gi, unsigned enum_value,
                                                            unsigned engine_profile,
                                                            CiProfileInfoV2 *info)
{
    QUERY(gi, GI_HANDLE);
    if (info->version != VERSION_WORD(CiProfileInfoV2, 2))
        return INVALID_ARGUMENT;
    Result result = describe(&call, enum_value, engine_profile, &info->v1);
    if (result == SUCCESS) {
        char name[48];
        format_ci_name(profile_at(call.gpu, call.start), enum_value, name);
        snprintf(info->name, sizeof info->name, "MIG %s", name);
    }
    return result;
}

EXPORT Result nvmlGpuInstanceGetComputeInstancePossiblePlacements(Handle gi, unsigned profile_id,
                                                                  Placement *placements,
                                                                  unsigned *count)
{
    QUERY(gi, GI_HANDLE | NEEDS_ROOT);
    Result result = check_offered(&call, profile_id);
    if (result != SUCCESS)
        return result;
    const CiProfile *profile = &offered(&call)[profile_id];
    return list_placements(profile->start_mask, profile->size, placements, count);
}

EXPORT Result nvmlGpuInstanceGetComputeInstances(Handle gi, unsigned profile_id, Handle *instances,
                                                 unsigned *count)
{
    QUERY(gi, GI_HANDLE | NEEDS_ROOT);
    Result result = instances && count ? check_offered(&call, profile_id) : INVALID_ARGUMENT;
    if (result != SUCCESS)
        return result;
    *count = 0;
    for (int id = 0; id < MAX_CIS; id++)
        if (call.gi->cis[id].exists && (unsigned)call.gi->cis[id].profile == profile_id)
            instances[(*count)++] = make_handle(CI_HANDLE, call.index, call.start, id);
    return SUCCESS;
}

EXPORT Result nvmlGpuInstanceGetComputeInstanceById(Handle gi, unsigned id, Handle *instance)
{
    QUERY(gi, GI_HANDLE | NEEDS_ROOT);
    if (id >= MAX_CIS || !call.gi->cis[id].exists)
        return NOT_FOUND;
    *instance = make_handle(CI_HANDLE, call.index, call.start, id);
    return SUCCESS;
}

EXPORT Result nvmlComputeInstanceGetInfo_v2(Handle instance, CiInfo *info)
{
    QUERY(instance, CI_HANDLE | NEEDS_ROOT);
    *info = (CiInfo){
        .device = make_handle(GPU_HANDLE, call.index, 0, 0),
        .gi = make_handle(GI_HANDLE, call.index, call.start, 0),
        .id = call.ci_id,
        .profile_id = call.ci->profile,
        .placement = {call.ci->start, offered(&call)[call.ci->profile].size},
    };
    return SUCCESS;
}

static void set_subject(Call *call, int ci_profile)
{
    snprintf(call->subject, sizeof call->subject, "%dc.%s@%d", offered(call)[ci_profile].slices,
             profile_at(call->gpu, call->start)->name, call->start);
}

static bool is_free(const Call *call, int start, int size)
{
    for (const Ci *ci = call->gi->cis; ci < call->gi->cis + MAX_CIS; ci++)
        if (ci->exists && start < ci->start + offered(call)[ci->profile].size &&
            ci->start < start + size)
            return false;
    return true;
}

/* With no placement, the lowest free start is taken. */
static Result create(Call *call, unsigned profile_id, const Placement *placement, Handle *instance)
{
    Result result = instance ? check_offered(call, profile_id) : INVALID_ARGUMENT;
    if (result != SUCCESS)
        return result;
    set_subject(call, profile_id);
    const CiProfile *profile = &offered(call)[profile_id];
    int candidates = profile->start_mask;
    if (placement) {
        if (placement->start >= MAX_CIS || !(candidates >> placement->start & 1) ||
            placement->size != (unsigned)profile->size)
            return INVALID_ARGUMENT;
        candidates = 1 << placement->start;
    }
    for (int start = 0; start < MAX_CIS; start++) {
        if (!(candidates >> start & 1) || !is_free(call, start, profile->size))
            continue;
        int id = 0;
        while (call->gi->cis[id].exists)
            id++;
        call->gi->cis[id] = (Ci){.exists = true, .profile = profile_id, .start = start};
        *instance = make_handle(CI_HANDLE, call->index, call->start, id);
        return SUCCESS;
    }
    return INSUFFICIENT_RESOURCES;
}

EXPORT Result nvmlGpuInstanceCreateComputeInstance(Handle gi, unsigned profile_id, Handle *instance)
{
    Call call = {.name = __func__, .mutation = "create_ci"};
    Result refusal = call_begin(&call, gi, GI_HANDLE | NEEDS_ROOT);
    return call_commit(&call, refusal ? refusal : create(&call, profile_id, NULL, instance));
}

EXPORT Result nvmlGpuInstanceCreateComputeInstanceWithPlacement(Handle gi, unsigned profile_id,
                                                                const Placement *placement,
                                                                Handle *instance)
{
    Call call = {.name = __func__, .mutation = "create_ci"};
    Result refusal = call_begin(&call, gi, GI_HANDLE | NEEDS_ROOT);
    if (!refusal && !placement)
        refusal = INVALID_ARGUMENT;
    return call_commit(&call, refusal ? refusal : create(&call, profile_id, placement, instance));
}

static Result destroy(Call *call)
{
    set_subject(call, call->ci->profile);
    if (instance_is_held(call->gpu, call->start, call->ci_id))
        return IN_USE;
    call->ci->exists = false;
    return SUCCESS;
}

EXPORT Result nvmlComputeInstanceDestroy(Handle instance)
{
    Call call = {.name = __func__, .mutation = "destroy_ci"};
    Result refusal = call_begin(&call, instance, CI_HANDLE | NEEDS_ROOT);
    return call_commit(&call, refusal ? refusal : destroy(&call));
}

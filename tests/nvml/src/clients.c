/* Who uses a GPU: listed processes, and hidden clients that only a refusal reveals. */
#include "call.h"

#include <stdio.h>
#include <string.h>

static bool is_present(const Client *client)
{
    if (client->kind == CLIENT_NONE)
        return false;
    if (client->pid == 0)
        return true;
    char path[32], stat[128];
    snprintf(path, sizeof path, "/proc/%d/stat", client->pid);
    if (!read_first_line(path, stat, sizeof stat))
        return false;
    /* A zombie has closed its devices already. */
    const char *name_end = strrchr(stat, ')');
    return name_end && name_end[2] != 'Z';
}

bool gpu_has_processes(const Gpu *gpu)
{
    for (const Client *client = gpu->clients; client < gpu->clients + MAX_CLIENTS; client++)
        if (client->kind != CLIENT_HIDDEN && is_present(client))
            return true;
    return false;
}

bool gpu_is_held(const Gpu *gpu)
{
    for (const Client *client = gpu->clients; client < gpu->clients + MAX_CLIENTS; client++)
        if (is_present(client))
            return true;
    return another_session_is_open();
}

bool instance_is_held(const Gpu *gpu, int start, int ci_id)
{
    for (const Client *client = gpu->clients; client < gpu->clients + MAX_CLIENTS; client++)
        if (client->start == start && client->ci == ci_id && is_present(client))
            return true;
    return false;
}

static Result list_processes(const Call *call, int kind, unsigned *count, ProcessInfo *processes)
{
    const Gpu *gpu = call->gpu;
    if (!call->ci && gpu->mode && call->state->unprivileged)
        return NO_PERMISSION;
    if (!count || (*count && !processes))
        return INVALID_ARGUMENT;
    unsigned room = *count;
    *count = 0;
    for (const Client *client = gpu->clients; client < gpu->clients + MAX_CLIENTS; client++) {
        if (client->kind != kind || !is_present(client))
            continue;
        if (call->ci && (client->start != call->start || client->ci != call->ci_id))
            continue;
        bool in_instance = client->start != NOWHERE;
        if (*count < room)
            processes[*count] = (ProcessInfo){
                .pid = client->pid,
                .used_memory = 1ull << 30,
                .gi_id = in_instance ? (unsigned)gi_id_at(gpu, client->start) : NO_ID,
                .ci_id = in_instance ? (unsigned)client->ci : NO_ID,
            };
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

EXPORT Result nvmlDeviceGetComputeRunningProcesses_v3(Handle device, unsigned *count,
                                                      ProcessInfo *processes)
{
    QUERY(device, DEVICE_HANDLE);
    return list_processes(&call, CLIENT_COMPUTE, count, processes);
}

EXPORT Result nvmlDeviceGetGraphicsRunningProcesses_v3(Handle device, unsigned *count,
                                                       ProcessInfo *processes)
{
    QUERY(device, DEVICE_HANDLE);
    return list_processes(&call, CLIENT_GRAPHICS, count, processes);
}

EXPORT Result nvmlDeviceGetMPSComputeRunningProcesses_v3(Handle device, unsigned *count,
                                                         ProcessInfo *processes)
{
    QUERY(device, DEVICE_HANDLE);
    return list_processes(&call, CLIENT_MPS, count, processes);
}

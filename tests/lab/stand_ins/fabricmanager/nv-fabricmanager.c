/* Stand-in for the Fabric Manager daemon: it checks the driver, then trains the fake's fabric. */
#include "state.h"

#include <getopt.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int setting(const char *config, const char *key, int value)
{
    FILE *file = fopen(config, "r");
    if (!file) {
        fprintf(stderr, "failed to open the fabric manager config file %s\n", config);
        exit(1);
    }
    char line[512];
    size_t length = strlen(key);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, length) == 0 && line[length] == '=')
            value = atoi(line + length + 1);
    fclose(file);
    return value;
}

static bool driver_fits(void)
{
    char loaded[32];
    glob_t switches;
    if (!read_first_line("/sys/module/nvidia/version", loaded, sizeof loaded)) {
        fputs("failed to open the NVIDIA GPU driver: the kernel module is not loaded\n", stderr);
        return false;
    }
    if (strcmp(loaded, FM_VERSION) != 0) {
        fprintf(stderr,
                "fabric manager NVIDIA GPU driver interface version %s don't match with driver "
                "version %s\n",
                FM_VERSION, loaded);
        return false;
    }
    if (glob("/proc/driver/nvidia-nvswitch/devices/*", 0, NULL, &switches) != 0) {
        fputs("no NVSwitch was found [NV_WARN_NOTHING_TO_DO]\n", stderr);
        return false;
    }
    globfree(&switches);
    return true;
}

static void train_fabric(void)
{
    int lock;
    State *state = state_open(&lock);
    if (!state)
        exit(1);
    for (Gpu *gpu = state->gpus; gpu < state->gpus + state->gpu_count; gpu++)
        if (gpu->fabric_state != FABRIC_NOT_SUPPORTED)
            gpu->fabric_state = FABRIC_COMPLETED;
    state_save(state);
    state_close(state, lock);
}

static void write_pid(const char *path, pid_t pid)
{
    FILE *file = fopen(path, "w");
    if (!file) {
        perror(path);
        exit(1);
    }
    fprintf(file, "%d\n", pid);
    fclose(file);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"version", no_argument, NULL, 'v'}, {0}};
    const char *config = "/usr/share/nvidia/nvswitch/fabricmanager.cfg", *pid_file = NULL;
    for (int option; (option = getopt_long(argc, argv, "vc:p:", options, NULL)) != -1;) {
        switch (option) {
        case 'v': puts("Fabric Manager version is : " FM_VERSION); return 0;
        case 'c': config = optarg; break;
        case 'p': pid_file = optarg; break;
        default: return 1;
        }
    }
    if (!driver_fits()) {
        if (!setting(config, "FM_STAY_RESIDENT_ON_FAILURES", 0))
            return 1;
    } else if (setting(config, "FABRIC_MODE", 0) == 0) {
        /* In the other modes the fabric waits for a partition to be activated. */
        train_fabric();
    }
    pid_t child = setting(config, "DAEMONIZE", 1) ? fork() : 0;
    if (child < 0)
        return 1;
    if (child > 0) {
        if (pid_file)
            write_pid(pid_file, child);
        return 0;
    }
    setsid();
    pause();
}

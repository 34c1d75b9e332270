/* Hangs, injected errors and the simulated kill -9. */
#include "call.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_HANG_SECONDS = 600 };

/* A prefix, so that "nvmlInit" covers nvmlInitWithFlags and no test needs the _v2 suffixes. */
static bool names_call(const char *prefix, const char *name)
{
    return prefix[0] && strncmp(prefix, name, strlen(prefix)) == 0;
}

static double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

void hang_if_asked(const char *name)
{
    double began = monotonic_seconds();
    struct sigaction ignore = {.sa_handler = SIG_IGN}, original;
    sigaction(SIGTERM, NULL, &original);
    for (;;) {
        int lock;
        State *state = state_open(&lock);
        if (!state)
            break;
        double waited = monotonic_seconds() - began;
        bool hangs = names_call(state->hang_call, name) && waited < state->hang_seconds &&
                     waited < LONGEST_HANG_SECONDS;
        if (hangs && state->hang_ignores_sigterm)
            sigaction(SIGTERM, &ignore, NULL);
        state_close(state, lock);
        if (!hangs)
            break;
        usleep(100000);
    }
    sigaction(SIGTERM, &original, NULL);
}

Result injected_failure(State *state, const char *name)
{
    if (state->failures_left == 0 || !names_call(state->failing_call, name))
        return SUCCESS;
    if (state->failures_left > 0) {
        state->failures_left--;
        state_save(state);
    }
    return state->failure_code;
}

static bool is_gpud(pid_t pid)
{
    static char command_line[1 << 17];
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, command_line, sizeof command_line);
    close(fd);
    return length > 0 && memmem(command_line, length, "gpud", 4) &&
           !memmem(command_line, length, "pytest", 6);
}

/* Returns only to refuse: a slip in a test must not kill the test runner or a shell. */
bool kill_gpud_and_self(void)
{
    pid_t parent = getppid();
    if (parent <= 1 || !is_gpud(parent)) {
        fputs("fake NVML: not killing a parent that is not gpud, or that names pytest\n", stderr);
        return false;
    }
    kill(parent, SIGKILL);
    raise(SIGKILL);
    return true;
}
